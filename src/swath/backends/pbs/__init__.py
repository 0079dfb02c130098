"""This package has the backends for PBS and Torque, which share most of their commands."""
