"""This package reaches a login node over SSH."""
