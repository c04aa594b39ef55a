"""A federation on one machine: the engines, a single run, and cross-validation over many runs."""
