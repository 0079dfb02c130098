"""This package is the backend for Slurm."""

from swath.backends.slurm.backend import Slurm

__all__ = ["Slurm"]
