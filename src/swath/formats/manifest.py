"""The tasks of one array, laid out so that an element reads only its own slice.

    prefix   magic, version, element count, header length
    header   JSON, and the program of a Python process
    table    where each element's slice starts, and how many tasks it has
    slices   for each task: number, index, attempt, length, checksum, spec

Offsets count from the prefix, so a manifest can lie anywhere in a file.
"""

from __future__ import annotations

import json
import struct
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from typing import BinaryIO, NamedTuple
from zlib import crc32

from . import fields

VERSION = 1
CONTAINER_ENGINES = ("apptainer", "singularity", "podman", "docker")  # in the order of preference
_MAGIC = b"SWATHMAN"
_PREFIX = struct.Struct("<8sIIQ")
_SLICE = struct.Struct("<QI")
_ENTRY = struct.Struct("<IQIQI")


class ManifestError(Exception):
    pass


class Kind(str, Enum):
    COMMAND = "command"  # run by `bash -o pipefail`
    SCRIPT = "script"  # run by `bash -euo pipefail`
    CALL = "call"  # passed to the process's program, in a Python worker


class Budget(NamedTuple):
    """When an element hands back the tasks that it has not started.

    Each limit grows to the element's own wait in the queue, since that is what handing back costs.
    """

    element_seconds: float | None = None
    task_seconds: float | None = None  # once one task has run this long
    last_start_seconds: float | None = None  # never grows: a later start could outlast the job


class ContainerChoice(NamedTuple):
    image: str  # a reference, a .sif file or a folder
    options: list[str]
    engine: str | None  # None is the first that the node has
    cache: str  # a folder that all nodes see, for what they pull; or ""


class Gate(NamedTuple):
    """A run whose tasks must have succeeded."""

    run: str
    logs: str  # its folder of them, where its receipts are
    tasks: int
    paired: bool  # each task needs only the one with its own index


class Chain(NamedTuple):
    """What an element of a detached run does in a driver's place."""

    retries: int
    gates: list[Gate]


class Header(NamedTuple):
    """What the tasks of an array have in common."""

    array: int
    salt: int
    submitted: float
    kind: Kind
    folder: str  # the caller's
    scratch: str | None  # where tasks get folders: "" for the node's choice, None for no folders
    env: dict[str, str]
    cpus: int  # per task, as are the next three
    memory_mb: int | None
    gpus: int
    time_seconds: float | None
    pack: int
    budget: Budget
    pulse_seconds: float | None
    python: str  # for calls: the user's interpreter, or empty for the runner's own
    python_path: list[str]
    program: bytes  # a pickled callable: a call's body in, (succeeded, value, message) out
    container: ContainerChoice | None = None
    chain: Chain | None = None
    python_version: str = ""  # the caller's, such as 3.12
    fatal_attempt: int | None = None  # a failure at this attempt ends the run


class Entry(NamedTuple):
    task: int
    source_index: int
    attempt: int
    spec: bytes


class Layout:
    """Where everything will lie, worked out from the specs' lengths before any is read."""

    def __init__(self, header: Header, spec_lengths: Sequence[Sequence[int]]) -> None:
        described = json.dumps({**header._asdict(), "program": None}).encode()
        head = fields.join([described, header.program])
        parts = [_PREFIX.pack(_MAGIC, VERSION, len(spec_lengths), len(head)), head]
        offset = _PREFIX.size + len(head) + _SLICE.size * len(spec_lengths)
        self.spec_offsets: list[int] = []
        for lengths in spec_lengths:
            parts.append(_SLICE.pack(offset, len(lengths)))
            for length in lengths:
                self.spec_offsets.append(offset + _ENTRY.size)
                offset += _ENTRY.size + length
        self._front = b"".join(parts)

    def encode(self, entries: Iterable[Entry]) -> Iterator[bytes]:
        yield self._front
        for task, index, attempt, spec in entries:
            yield _ENTRY.pack(task, index, attempt, len(spec), crc32(spec)) + spec


class Slice:
    """One element's view of a manifest. Entries are read one at a time, as they may be large."""

    def __init__(self, file: BinaryIO, start: int, element: int) -> None:
        self._file = file
        file.seek(start)
        magic, version, elements, head_bytes = _PREFIX.unpack(self._read(_PREFIX.size))
        if (magic, version) != (_MAGIC, VERSION):
            raise ManifestError(f"it is not a manifest of format {VERSION}")
        if not 0 <= element < elements:
            raise ManifestError(f"it has {elements} elements, so none is number {element}")
        described, program = fields.split(self._read(head_bytes))
        header = Header(**json.loads(described))
        self.header = header._replace(
            kind=Kind(header.kind),
            budget=Budget(*header.budget),
            program=program,
            chain=header.chain and Chain(header.chain[0], [Gate(*g) for g in header.chain[1]]),
            container=header.container and ContainerChoice(*header.container),
        )
        file.seek(_SLICE.size * element, 1)
        offset, count = _SLICE.unpack(self._read(_SLICE.size))
        self.count: int = count
        file.seek(start + offset)

    def next_entry(self) -> Entry:
        task, index, attempt, length, checksum = _ENTRY.unpack(self._read(_ENTRY.size))
        spec = self._read(length)
        if not spec or crc32(spec) != checksum:
            raise ManifestError("a task in it is damaged")
        return Entry(task, index, attempt, spec)

    def _read(self, size: int) -> bytes:
        data = self._file.read(size)
        if len(data) < size:
            raise ManifestError("it ends too soon")
        return data
