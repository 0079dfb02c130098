"""`swath report`: one HTML page with no script, whose size does not follow the number of tasks."""
