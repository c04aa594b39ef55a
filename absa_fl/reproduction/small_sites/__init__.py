"""The benchmark of small sites: what eight owners of 150 reviews each gain by joining."""
