"""This package is the backend for AWS Batch."""
