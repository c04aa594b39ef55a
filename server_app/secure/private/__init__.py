"""A private run: secure mode, when at least one node has an epsilon."""
