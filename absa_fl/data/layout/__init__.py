"""Where a file's records keep their texts and mentions, as their names and their content show."""
