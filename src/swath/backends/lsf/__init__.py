"""This package is the backend for IBM LSF and OpenLava."""
