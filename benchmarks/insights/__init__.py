"""The measurements in docs/insights.md."""
