"""Everything that is printed for a person. Other packages emit events and never print."""
