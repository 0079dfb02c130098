"""The bytes that pass between the driver and the nodes.

This package travels to the nodes with the runner. So it uses only the standard library of
Python 3.9, and only relative imports.
"""
