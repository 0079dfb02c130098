"""Receipts say which tasks of a detached run have succeeded, and are quick for followers to read.

A host's receipts lie beside its log. Each is a frame that holds a task's index. In a bucket they
are the names of empty objects instead, so that one listing gives them all.
"""

from collections.abc import Sequence

from . import frames

SUFFIX = ".done"
IN_BUCKET = "receipts"  # the folder of those objects, within the run's
_SALT = 0x444F4E45
_PER_NAME = 60


def encode(index: int) -> bytes:
    return frames.frame(index.to_bytes(4, "little"), _SALT)


def as_names(indices: Sequence[int]) -> list[str]:
    starts = range(0, len(indices), _PER_NAME)
    return ["-".join(map(str, indices[start : start + _PER_NAME])) for start in starts]


def decode(data: bytes) -> set[int]:
    return {int.from_bytes(body, "little") for _, body in frames.scan(data, _SALT)}
