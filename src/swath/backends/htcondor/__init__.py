"""This package is the backend for HTCondor."""
