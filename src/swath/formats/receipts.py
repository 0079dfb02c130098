"""Receipts say which tasks of a detached run have succeeded, and are quick for followers to read.

A host's receipts lie beside its log. Each is a frame that holds a task's index.
"""

from . import frames

SUFFIX = ".done"
_SALT = 0x444F4E45


def encode(index: int) -> bytes:
    return frames.frame(index.to_bytes(4, "little"), _SALT)


def decode(data: bytes) -> set[int]:
    return {int.from_bytes(body, "little") for _, body in frames.scan(data, _SALT)}
