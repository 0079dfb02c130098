"""This package runs a scheduler's commands, on this machine or on a login node."""
