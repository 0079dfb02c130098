"""This package writes what a node needs to run one task of a workflow."""
