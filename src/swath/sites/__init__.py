"""This package has one class for each way in which the nodes can reach the store."""
