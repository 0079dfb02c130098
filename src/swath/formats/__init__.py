"""Defines the bytes that pass between driver and nodes, and what both do with files.

This package travels to the nodes with the runner. So it uses only the standard library of
Python 3.9, and only relative imports.
"""
