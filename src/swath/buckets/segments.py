"""An object cannot grow, so a file that is appended to is a series of objects.

    FOLDER/segments/TIME-OFFSET-NAME    the bytes of FOLDER/NAME from OFFSET on

The time comes first, so that a reader can list only what is new. A segment may repeat earlier
ones whole.
"""

from __future__ import annotations

import re

FOLDER = "segments"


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
