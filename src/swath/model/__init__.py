"""This package holds the data that every layer shares. Nothing here opens a file."""
