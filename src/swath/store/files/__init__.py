"""This package handles the tasks' own files in each kind of store."""
