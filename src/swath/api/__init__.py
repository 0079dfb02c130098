"""The front doors for Python, and the wiring that the command line shares with them."""
