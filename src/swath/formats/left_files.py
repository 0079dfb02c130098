"""Describes the files that a failed task left. Its record has this in place of its outputs."""

import json
from collections.abc import Sequence
from typing import NamedTuple, Optional

MOST_FAILURES = 10  # of one process in one run
MOST_BYTES = 100 * 1024 * 1024  # of one failure, as is the next
MOST_FILES = 100
_MARK = b"left"  # no description of outputs starts so


class LeftFiles(NamedTuple):
    """This says which of a failed task's files were kept, and where."""

    folder: str = ""  # relative to the store; empty if none was kept
    kept: Sequence[str] = ()
    not_kept: Sequence[str] = ()  # the first of those beyond the limits
    error: str = ""  # that kept all of them out of the store


def encode(left: LeftFiles) -> bytes:
    return _MARK + json.dumps(left).encode()


def decode(data: bytes) -> Optional[LeftFiles]:
    if not data.startswith(_MARK):
        return None
    return LeftFiles(*json.loads(data[len(_MARK) :])[: len(LeftFiles._fields)])
