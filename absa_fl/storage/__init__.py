"""Reads and writes files safely: atomically, with a version, and never over an input."""
