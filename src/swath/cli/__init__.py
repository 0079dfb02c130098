"""This package is the command line. A command imports only when it runs, so --help is quick."""
