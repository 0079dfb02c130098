"""This package reads the logs that runners write."""
