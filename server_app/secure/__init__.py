"""Secure mode: the nodes train adapters, and the server gets only the sum of their updates."""
