"""Decides batching, grouping, limits and retries. No I/O: events and the time in, decisions out."""
