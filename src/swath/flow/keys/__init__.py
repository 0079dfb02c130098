"""This package works out the keys by which finished tasks are reused."""
