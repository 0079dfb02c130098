"""This package turns the command and values of `swath map` into tasks."""
