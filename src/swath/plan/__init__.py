"""This package decides what to submit and when, with no I/O; `plan.py` has the theory."""
