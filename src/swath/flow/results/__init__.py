"""This package collects the outputs of a workflow's tasks, and publishes them."""
