"""This package moves a task's files between the store and the node."""
