"""This package works out the keys by which tasks are reused. Start with `parts`."""
