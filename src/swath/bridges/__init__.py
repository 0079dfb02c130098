"""The bridges run the jobs of other tools as tasks: see docs/bridges.md."""
