"""This package says why a workflow's task is not reused, in a dry run and in a real one."""
