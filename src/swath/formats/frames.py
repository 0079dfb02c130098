"""Frames keep records apart in a file that is only appended to, and may be torn or have holes.

A frame is a marker, the body's length, its checksum and the body. The checksum starts from a salt,
so a frame of another run that a task happens to print cannot pass for one of this run.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from zlib import crc32

MARKER = b"\xf5SWF"
_MARKER_BYTES = len(MARKER)
_HEADER = struct.Struct("<4sII")
HEADER_BYTES = _HEADER.size


def frame(body: bytes, salt: int) -> bytes:
    return _HEADER.pack(MARKER, len(body), crc32(body, salt)) + body


def claimed_size(data: bytes) -> int:
    """Return the size of the frame that `data` starts with, if its header can be believed."""
    if len(data) < HEADER_BYTES:
        return HEADER_BYTES
    return HEADER_BYTES + int(_HEADER.unpack_from(data)[1])


def body_at(data: bytes, offset: int, salt: int) -> bytes | None:
    """Return the body of the frame at `offset`, if that frame is intact."""
    start = offset + HEADER_BYTES
    if start > len(data):
        return None
    marker, length, checksum = _HEADER.unpack_from(data, offset)
    if marker != MARKER or start + length > len(data):
        return None
    body = data[start : start + length]
    return body if crc32(body, salt) == checksum else None


def unbroken(data: bytes, salt: int, start: int) -> tuple[list[tuple[int, bytes]], int]:
    """Return the frames that `data` begins with, but for the last, and where those end.

    Their offsets count from `start`. It is the quick way through a sound file, before `scan`.
    """
    found, offset, last, unpack = [], 0, len(data) - HEADER_BYTES, _HEADER.unpack_from
    while offset <= last:
        marker, length, checksum = unpack(data, offset)
        end = offset + HEADER_BYTES + length
        body = data[offset + HEADER_BYTES : end]
        if marker != MARKER or crc32(body, salt) != checksum or not data.startswith(MARKER, end):
            break
        found.append((start + offset, body))
        offset = end
    return found, offset


def scan(data: bytes, salt: int) -> Iterator[tuple[int, bytes]]:
    """Yield the offset and body of every intact frame, whatever lies between them."""
    size, offset = len(data), data.find(MARKER)
    while offset >= 0 and (start := offset + HEADER_BYTES) <= size:
        _, length, checksum = _HEADER.unpack_from(data, offset)
        if (end := start + length) <= size and crc32(body := data[start:end], salt) == checksum:
            yield offset, body
            # A frame that lost its last bytes can be made whole by the next one's marker.
            offset = end - _MARKER_BYTES
        offset = data.find(MARKER, offset + 1)
