"""This package runs tasks in containers."""
