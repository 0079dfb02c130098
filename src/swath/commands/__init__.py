"""The task source of `swath map`: a command line and its values."""
