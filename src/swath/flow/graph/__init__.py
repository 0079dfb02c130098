"""This package has the nodes through which a running workflow's items flow."""
