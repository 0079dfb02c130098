"""This package writes `swath report`: one HTML page with no script, and of bounded size."""
