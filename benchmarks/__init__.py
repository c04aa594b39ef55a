"""docs/results.md has their commands and figures."""
