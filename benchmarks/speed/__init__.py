"""absa-fl beside its peers: `python -m benchmarks.speed --help`. docs/results.md has the method."""
