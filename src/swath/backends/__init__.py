"""This package drives schedulers. These names are the public interface for writing a backend.

`base.Backend` says how to add one.
"""

from swath.backends.base import Backend, BackendOptions, States
from swath.formats.causes import COULD_NOT_START, Cause
from swath.model.errors import SchedulerBusy, SchedulerError, SchedulerUnclear
from swath.model.jobs import (
    ArrayJob,
    Dependency,
    ElementState,
    Fate,
    Limits,
    Phase,
    QueueTimes,
    Transfer,
    Until,
)
from swath.model.resources import Gpus, Resources
from swath.transport.shell import Command, Reply, Transport

__all__ = [
    "COULD_NOT_START",
    "ArrayJob",
    "Backend",
    "BackendOptions",
    "Cause",
    "Command",
    "Dependency",
    "ElementState",
    "Fate",
    "Gpus",
    "Limits",
    "Phase",
    "QueueTimes",
    "Reply",
    "Resources",
    "SchedulerBusy",
    "SchedulerError",
    "SchedulerUnclear",
    "States",
    "Transfer",
    "Transport",
    "Until",
]
