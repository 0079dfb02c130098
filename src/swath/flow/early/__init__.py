"""Finds the mistakes that can be known before a workflow's first task is submitted."""
