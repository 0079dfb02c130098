"""This package is the backend for Google Batch."""
