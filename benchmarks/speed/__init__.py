"""absa-fl beside its peers: `python -m benchmarks.speed --help`. docs/speed.md has the method."""
