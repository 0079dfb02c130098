"""This package shows runs, as text for people or as data for programs."""
