"""Finds which columns of a file hold its texts and mentions, by their names and their content."""
