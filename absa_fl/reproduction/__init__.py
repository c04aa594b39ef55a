"""`absa-fl reproduce`: the papers' grid of runs, and the benchmark of small sites."""
