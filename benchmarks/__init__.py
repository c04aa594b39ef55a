"""docs/results.md and docs/speed.md have their commands and figures."""
