"""This package is the backend for Grid Engine."""
