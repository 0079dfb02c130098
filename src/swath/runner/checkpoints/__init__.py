"""Gives a task the folder that outlives its attempts, and one execution at a time the use of it."""
