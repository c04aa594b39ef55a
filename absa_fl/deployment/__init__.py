"""Training on separate machines: the `federation`, `server` and `node` commands."""
