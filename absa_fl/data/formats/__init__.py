"""The parsers: one module for each family of files, and those that read the values in them."""
