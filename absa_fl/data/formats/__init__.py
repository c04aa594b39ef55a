"""The parsers of each family of files, and of the lists and offsets inside them."""
