"""This package cuts the input of `swath chunk` into tasks, and merges their outputs."""
