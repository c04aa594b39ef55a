"""How fast and how small `extract` is."""
