"""This package deals with the processes that a task leaves behind."""
