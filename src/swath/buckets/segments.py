"""An object cannot grow, so a file that is appended to is a series of objects.

    FOLDER/segments/TIME-OFFSET-NAME    the bytes of FOLDER/NAME from OFFSET on

The time comes first, so that a reader can list only what is new. It is the bucket's, as hosts'
clocks differ. A segment may repeat earlier ones whole.
"""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .bucket import Bucket

FOLDER = "segments"
_NEAR_ENOUGH_SECONDS = 30.0


def write(bucket: Bucket, file: str, offset: int, put: Callable[[str], object]) -> str:
    """Have `put` write a segment, and return its key.

    The first one tells the bucket's time. It is written again if readers would pass over its key.
    """
    now = bucket.now()
    guess = time.time() if now is None else now
    put(key := key_of(file, offset, guess))
    if now is None and bucket.read_clock(key) > guess + _NEAR_ENOUGH_SECONDS:
        return write(bucket, file, offset, put)
    return key


def key_at(folder: str, time: float) -> str:
    """Return a key that sorts before every segment that is written from `time` on."""
    return f"{folder}/{FOLDER}/{int(time):010}"


def key_of(file: str, offset: int, time: float) -> str:
    folder, _, name = file.rpartition("/")
    return f"{key_at(folder, time)}-{offset}-{name}"


def parse(key: str) -> tuple[str, int] | None:
    """Return the file's name and the offset, or None if the key is no segment's."""
    match = re.fullmatch(r"\d+-(\d+)-(.+)", key.rpartition("/")[2])
    return (match[2], int(match[1])) if match else None
