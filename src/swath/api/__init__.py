"""This package has the front doors for Python, and the wiring that the command line shares."""
