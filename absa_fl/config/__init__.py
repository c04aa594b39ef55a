"""A run's settings: their types, defaults and flags, and the files that store them."""
