"""One module for each family of files. Each yields `Row`s and leaves their meaning to others."""
