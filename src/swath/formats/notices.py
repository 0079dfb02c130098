"""Notices are how a driver tells running elements something, through one file of its run.

The file is a series of frames with the run's salt. Each body is a JSON list of a `Notice`'s fields.
A reader passes over kinds that it does not know.
"""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple, Optional

from . import frames

FILE = "notices"  # beside the manifests

CANCEL = "cancel"  # its payload has the numbers of tasks that are to end, or not to start
# These are for elements that linger.
MORE = "more"  # its payload has the fields of a `HandOver`
LEAVE = "leave"
BEAT = "beat"  # the driver lives
BEAT_SECONDS = 10.0
SILENT_SECONDS = 40.0  # without any notice, after which the driver counts as dead


class HandOver(NamedTuple):
    """This says where the next group of a lingering element lies."""

    execution: int  # since a scheduler may run an element twice, and only one may take it
    manifest: str
    offset: int
    array: int
    element: int


class Notice(NamedTuple):
    """A notice is for one element or, with no `element`, for all of the arrays up to `array`."""

    kind: str
    array: int
    element: Optional[int]
    payload: Any = None


def encode(notices: Iterable[Notice], salt: int) -> bytes:
    return b"".join(frames.frame(json.dumps(notice).encode(), salt) for notice in notices)


def parse(data: bytes, salt: int) -> tuple[list[Notice], int]:
    """Return the intact notices, and where the last one ends. What follows may yet become whole."""
    notices, end = [], 0
    for offset, body in frames.scan(data, salt):
        notices.append(Notice(*json.loads(body)[: len(Notice._fields)]))
        end = offset + frames.HEADER_BYTES + len(body)
    return notices, end
