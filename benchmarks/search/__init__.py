"""Trials on the benchmarks' dev data. Nothing here scores a test set."""
