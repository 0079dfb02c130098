"""This package has the task sources of `swath map` and `swath chunk`, and what they share."""
