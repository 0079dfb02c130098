"""This package makes Python calls in worker processes."""
