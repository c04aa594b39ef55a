"""The optimiser's steps, the loop around them, and the check that a device takes them correctly."""
