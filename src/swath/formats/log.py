"""The records that runners append to their host's log.

Each record says which execution of which element wrote it, and its place in that execution's
sequence. So a reader can restore the order, drop repeats and tell that one is missing.
"""

from __future__ import annotations

import json
import struct
from enum import IntEnum
from itertools import accumulate
from operator import itemgetter
from typing import NamedTuple, Union

from .causes import Cause

VERSION = 1
CHUNK_BYTES = 256 * 1024  # the most of one stream in one record
MESSAGE_BYTES = 16 * 1024
MAX_FRAME_BYTES = 2 * 1024 * 1024


class Stream(IntEnum):
    STDOUT = 0
    STDERR = 1
    VALUE = 2  # what a Python call returned or raised
    FILES = 3  # the declared outputs, as `spec.encode_outputs` writes them


class Writer(NamedTuple):
    """One execution of one element."""

    execution: int
    array: int
    element: int


class ElementStart(NamedTuple):
    time: float
    host: str
    job: str  # the scheduler's own id for this element
    version: int = VERSION
    folder_missing: bool = False  # the node lacks the caller's folder, where its tasks should run


class TaskStart(NamedTuple):
    task: int
    attempt: int
    time: float


class Chunk(NamedTuple):
    """Part of a stream of a task that is still running."""

    task: int
    stream: int
    data: bytes


class TaskEnd(NamedTuple):
    task: int
    attempt: int
    cause: Cause | None
    exit_code: int  # minus the signal's number, if one killed it
    seconds: float
    cpu_seconds: float
    peak_memory_bytes: int
    chunks: int  # how many came before, so that a missing one is noticed
    message: str
    tails: tuple[bytes, ...]  # the rest of each stream


class HandBack(NamedTuple):
    """The element will start no more than the first `kept` tasks of its group."""

    kept: int


class Pulse(NamedTuple):
    """A sign of life, from an element that no scheduler watches."""

    time: float


class ElementEnd(NamedTuple):
    time: float
    signal: int  # what stopped it early, or 0


Record = Union[ElementStart, TaskStart, Chunk, TaskEnd, HandBack, Pulse, ElementEnd]

UNREADABLE = (struct.error, ValueError, TypeError, LookupError)  # what `decode` can raise

_KINDS = (ElementStart, TaskStart, Chunk, TaskEnd, HandBack, Pulse, ElementEnd)
_START_KEYS = ("time", "host", "job", "version", "homeless")  # as stored, in the fields' order
_CAUSES = (None, *Cause)
_PREFIX = struct.Struct("<BQIII")
_CHUNK = struct.Struct("<IB")
_TASK_END = struct.Struct("<IIBiffQI5I")
_PARTS_START = _PREFIX.size + _TASK_END.size
_FIXED: dict[type, struct.Struct] = {
    TaskStart: struct.Struct("<IId"),
    HandBack: struct.Struct("<I"),
    Pulse: struct.Struct("<d"),
    ElementEnd: struct.Struct("<dB"),
}


def encode(writer: Writer, sequence: int, record: Record) -> bytes:
    prefix = _PREFIX.pack(_KINDS.index(type(record)), *writer, sequence)
    if layout := _FIXED.get(type(record)):
        return prefix + layout.pack(*record)
    if isinstance(record, TaskEnd):
        parts = (record.message.encode(errors="replace")[:MESSAGE_BYTES], *record.tails)
        cause = _CAUSES.index(record.cause)
        fixed = _TASK_END.pack(*record[:2], cause, *record[3:8], *map(len, parts))
        return b"".join((prefix, fixed, *parts))
    if isinstance(record, Chunk):
        return b"".join((prefix, _CHUNK.pack(record.task, record.stream), record.data))
    return prefix + json.dumps(dict(zip(_START_KEYS, record))).encode()


def decode(body: bytes) -> tuple[Writer, int, Record]:
    """The writer, the sequence number and the record."""
    code, execution, array, element, sequence = _PREFIX.unpack_from(body)
    kind = _KINDS[code]
    record: Record
    if kind is TaskEnd:
        record = _decode_task_end(body)
    elif kind is Chunk:
        task, stream = _CHUNK.unpack_from(body, _PREFIX.size)
        record = Chunk(task, stream, body[_PREFIX.size + _CHUNK.size :])
    elif kind is ElementStart:
        record = ElementStart(*itemgetter(*_START_KEYS)(json.loads(body[_PREFIX.size :])))
    else:
        record = kind._make(_FIXED[kind].unpack_from(body, _PREFIX.size))
    return Writer(execution, array, element), sequence, record


def _decode_task_end(body: bytes) -> TaskEnd:
    """Spelt out, since a driver spends more time here than anywhere else."""
    task, attempt, cause, code, seconds, cpu, peak, chunks, *lengths = _TASK_END.unpack_from(
        body, _PREFIX.size
    )
    start, stdout, stderr, value, files, end = accumulate(lengths, initial=_PARTS_START)
    message = body[start:stdout].decode(errors="replace")
    tails = body[stdout:stderr], body[stderr:value], body[value:files], body[files:end]
    return TaskEnd(task, attempt, _CAUSES[cause], code, seconds, cpu, peak, chunks, message, tails)
