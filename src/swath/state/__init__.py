"""This package works out where a run stands. It does no I/O; `run.py` has the theory."""
