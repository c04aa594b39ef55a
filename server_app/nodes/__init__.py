"""Keeps track of the nodes: who has joined, who is present, and what they were asked."""
