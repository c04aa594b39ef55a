"""Applies the protections that the node's owner has chosen, and explains them."""
