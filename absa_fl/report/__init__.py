"""report.html, and the tables that it shares with the terminal. All come from metrics.json."""
