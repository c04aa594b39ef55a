"""Turns text into the arrays that a node sends and the model reads. Nothing here needs torch."""
