"""This package is the backend that runs elements on this machine."""
