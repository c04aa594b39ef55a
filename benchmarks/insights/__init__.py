"""The measurements of `absa-fl insights` in docs/results.md."""
