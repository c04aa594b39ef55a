"""A run's settings: their types, their defaults, and the files that store them."""
