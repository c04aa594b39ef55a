"""The papers' experiments: the grid of runs, and what they add up to."""
