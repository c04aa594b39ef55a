"""Run each from the clone, as `python -m benchmarks.NAME`."""
