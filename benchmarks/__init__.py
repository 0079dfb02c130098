"""Times swath beside its peers: `python -m benchmarks --help`."""
