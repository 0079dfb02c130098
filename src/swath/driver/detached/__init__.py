"""This package queues and follows the runs that have no driver."""
