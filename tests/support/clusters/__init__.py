"""Slurm with accounting, where the test is the administrator and `tester` is the user.

`nodes.py` has the five hosts of `testbed/cluster`, and `site.py` the one of `testbed/site`. All
that a test changes through them is undone when it ends.
"""
