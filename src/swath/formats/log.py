"""The log is the only account of what tasks did. This module has its records and their bytes.

Nodes never talk to the driver. Each runner appends records to its host's log, and whoever wants
to know reads them: the driver, a driver that adopts the run, or `swath status`.

- A task has succeeded only when its `TaskEnd` says so, and that is written after its outputs are
  safe. A `TaskStart` is written before the task starts, so one that kills its element can be told.
  Only a series of quick calls (`runner.workers.series`) is logged afterwards, within a moment.
- All the elements of a host share one log, so files follow hosts and never tasks. Each record is
  a frame (see `frames`) within one write, so a torn record costs no other.
- A scheduler may run an element twice, and a network filesystem may show records late. So each
  record names its `Writer`, which is one execution of one element, and its place in that writer's
  sequence. A reader can then restore the order, drop repeats and tell that one is missing.
- A short task costs two records, since its output travels in its `TaskEnd`. Only output that is
  long or slow goes ahead in `Chunk` records.

A writer's records are an `ElementStart`; for each task a `TaskStart`, its chunks and a `TaskEnd`;
and an `ElementEnd`, unless it is killed. A task that a detached run passes over has only its end.
A runner that lingers is a new writer for each group that it is handed.
"""

import json
import struct
from collections.abc import Iterable, Sequence
from enum import IntEnum
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, Optional, Union

from .causes import Cause

VERSION = 1
CHUNK_BYTES = 256 * 1024  # the most of one stream in one record
MESSAGE_BYTES = 16 * 1024
MAX_FRAME_BYTES = 2 * 1024 * 1024


class Stream(IntEnum):
    """A task gives its output and its results in these four streams of bytes."""

    STDOUT = 0
    STDERR = 1
    VALUE = 2  # what a Python call returned or raised
    FILES = 3  # the declared outputs, as `spec.encode_outputs` writes them


class Writer(NamedTuple):
    """A writer is one execution of one element."""

    execution: int
    array: int
    element: int


class ElementStart(NamedTuple):
    """An element has started on a host, and is ready to run tasks."""

    time: float
    host: str
    job: str  # the scheduler's own id for this element
    version: int = VERSION
    folder_missing: bool = False  # the node lacks the caller's folder, where its tasks should run
    pack: int = 0  # how many tasks it can run at once, or 0 in an early log


class TaskStart(NamedTuple):
    """An attempt at a task is about to start."""

    task: int
    attempt: int
    time: float


class Chunk(NamedTuple):
    """A chunk is a part of one stream of a task that is still running."""

    task: int
    stream: int
    data: bytes


class TaskEnd(NamedTuple):
    """An attempt at a task has ended. It succeeded if it has no cause."""

    task: int
    attempt: int
    cause: Optional[Cause]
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
    lingers: float = 0.0  # those have ended, and it waits this many seconds for another group


class Pulse(NamedTuple):
    """An element that has had nothing else to log is still alive, or has news of checkpoints."""

    time: float
    saved: tuple[int, ...] = ()  # running tasks whose checkpoint folder this attempt has changed


class ElementEnd(NamedTuple):
    """An element has ended, and its writer adds no more records."""

    time: float
    signal: int  # what stopped it early, or 0
    goes_on: bool = False  # its runner has taken the group that was handed to it


class Successes(NamedTuple):
    """A reader may give this in place of the starts and ends of tasks that succeeded in a row."""

    tasks: Sequence[int]
    attempts: Sequence[int]
    seconds: Sequence[float]
    outputs: Sequence[int]  # references
    times: Sequence[float]  # of their starts


Record = Union[ElementStart, TaskStart, Chunk, TaskEnd, HandBack, Pulse, ElementEnd, Successes]

# A call's task, attempt, start, seconds, CPU seconds, peak memory and value. It printed nothing.
Success = tuple[int, int, float, float, float, int, bytes]

UNREADABLE = (struct.error, ValueError, TypeError, LookupError)  # what `decode` can raise

_PREFIX = "<BQIII"  # the kind's code, the writer and the sequence number
# Each kind of record with its fixed fields. Its place here is its code.
_KINDS: list[tuple[Any, struct.Struct]] = [
    (ElementStart, struct.Struct(_PREFIX)),
    (TaskStart, struct.Struct(_PREFIX + "IId")),
    (Chunk, struct.Struct(_PREFIX + "IB")),
    (TaskEnd, struct.Struct(_PREFIX + "IIBiffQI5I")),  # last, the lengths of message and tails
    (HandBack, struct.Struct(_PREFIX + "I")),
    (Pulse, struct.Struct(_PREFIX + "d")),
    (ElementEnd, struct.Struct(_PREFIX + "dB")),
]
_PACKERS = {kind: partial(layout.pack, code) for code, (kind, layout) in enumerate(_KINDS)}
# The last field of these follows the fixed ones if it is set. An early reader passes over it.
_LATER = {HandBack: struct.Struct("<d"), ElementEnd: struct.Struct("<?")}
_WRITER_END, _TAILS_AT, _LENGTHS = struct.calcsize("<BQII"), _KINDS[3][1].size, struct.Struct("<5I")
_START_KEYS = ("time", "host", "job", "version", "homeless")  # as stored, in the fields' order
_MOST_PACK = 2**16
_CAUSES = (None, *Cause)
_new = tuple.__new__  # makes a named tuple in half the time that its class takes


def encode(writer: Writer, sequence: int, record: Record) -> bytes:
    pack = _PACKERS[type(record)]
    if type(record) is TaskEnd:
        parts = (record.message.encode(errors="replace")[:MESSAGE_BYTES], *record.tails)
        cause = _CAUSES.index(record.cause)
        fixed = pack(*writer, sequence, *record[:2], cause, *record[3:8], *map(len, parts))
        return b"".join((fixed, *parts))
    if type(record) is Chunk:
        return pack(*writer, sequence, record.task, record.stream) + record.data
    if type(record) is ElementStart:
        # Early readers refuse another key, but pass over spaces. So `pack` is a number of those.
        text = json.dumps(dict(zip(_START_KEYS, record))) + " " * min(record.pack, _MOST_PACK)
        return pack(*writer, sequence) + text.encode()
    if type(record) is Pulse:
        saved = struct.pack(f"<{len(record.saved)}I", *record.saved)
        return pack(*writer, sequence, record.time) + saved
    if type(record) is TaskStart:
        return pack(*writer, sequence, *record)
    later = _LATER[type(record)].pack(record[-1]) if record[-1] else b""
    return pack(*writer, sequence, *record[:-1]) + later


def encode_successes(writer: Writer, sequence: int, successes: Iterable[Success]) -> list[bytes]:
    """Return a start and an end for each, as `encode` would, in a fraction of its time."""
    start, end = (partial(_PACKERS[kind], *writer) for kind in (TaskStart, TaskEnd))
    bodies: list[bytes] = []
    for task, attempt, time, seconds, cpu, peak, value in successes:
        fixed = end(
            sequence + 1, task, attempt, 0, 0, seconds, cpu, peak, 0, 0, 0, 0, len(value), 0
        )
        bodies += start(sequence, task, attempt, time), fixed + value
        sequence += 2
    return bodies


def decode_successes(
    found: Sequence[tuple[int, bytes]], first: int, sequence: int
) -> list[tuple[int, int, float, int, float]]:
    """Read on from that frame while one writer's tasks start and succeed in two records each.

    Frames come with their offsets. Return each task, attempt, seconds, its end's offset and start.
    """
    start, end, successes = _KINDS[1][1].unpack_from, _KINDS[3][1].unpack_from, []
    writer = found[first][1][1:_WRITER_END]
    starting, ending = b"\1" + writer, b"\3" + writer
    for position in range(first, len(found) - 1, 2):
        body, (offset, last) = found[position][1], found[position + 1]
        if not (body.startswith(starting) and last.startswith(ending)):
            break
        begun, ended = start(body), end(last)
        is_next = begun[4] == sequence and ended[4] == sequence + 1 and begun[5] == ended[5]
        if not is_next or ended[7] or ended[8] or ended[12] or ended[13]:
            break  # it has a cause, a status, chunks or a message
        successes.append((ended[5], ended[6], ended[9], offset, begun[7]))
        sequence += 2
    return successes


def stream_in(body: bytes, stream: int) -> bytes:
    """Return what one record has of a stream."""
    if body[0] == 3:
        lengths = _LENGTHS.unpack_from(body, _TAILS_AT - _LENGTHS.size)
        start = _TAILS_AT + sum(lengths[: stream + 1])
        return body[start : start + lengths[stream + 1]]
    size = _KINDS[2][1].size
    return body[size:] if body[0] == 2 and body[size - 1] == stream else b""


def decode(body: bytes) -> tuple[Writer, int, Record]:
    """Return the writer, the sequence number and the record. A driver spends much time here."""
    kind, layout = _KINDS[body[0]]
    fixed = layout.unpack_from(body)
    if kind is TaskEnd:
        task, attempt, cause, code, seconds, cpu, peak, chunks, n0, n1, n2, n3, n4 = fixed[5:]
        out = layout.size + n0
        err = out + n1
        value = err + n2
        files = value + n3
        message = body[layout.size : out].decode(errors="replace") if n0 else ""
        tails = body[out:err], body[err:value], body[value:files], body[files : files + n4]
        values = task, attempt, _CAUSES[cause], code, seconds, cpu, peak, chunks, message, tails
        return _new(Writer, fixed[1:4]), fixed[4], _new(TaskEnd, values)
    rest: tuple[Any, ...] = fixed[5:]
    if kind is Chunk:
        rest += (body[layout.size :],)
    elif kind is ElementStart:
        rest = itemgetter(*_START_KEYS)(json.loads(body[layout.size :]))
        rest += (len(body) - len(body.rstrip()),)
    elif kind is Pulse:
        rest += (struct.unpack_from(f"<{(len(body) - layout.size) // 4}I", body, layout.size),)
    elif kind is not TaskStart:
        rest += _LATER[kind].unpack_from(body + bytes(8), layout.size)
    return _new(Writer, fixed[1:4]), fixed[4], _new(kind, rest)
