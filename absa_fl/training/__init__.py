"""The optimiser's steps, and the check that a device takes them correctly."""
