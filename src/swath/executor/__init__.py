"""This package is the task source behind `swath.Executor`."""
