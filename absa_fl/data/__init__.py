"""Labelled examples: where they come from, how they are read, and which node holds them."""
