"""A manifest holds the tasks of one array, laid out so that an element reads only its own slice.

    prefix   magic, version, element count, header length
    header   JSON, and the program of a Python process; then a seal and more JSON, which early
             manifests lack and early readers pass over
    table    where each element's slice starts, and how many tasks it has
    slices   for each task: number, index, attempt, length, checksum, spec

Offsets count from the prefix, so a manifest can lie anywhere in a file.
"""

import errno
import json
import struct
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from typing import BinaryIO, NamedTuple, Optional
from zlib import crc32

from . import fields
from .spec import ContainerChoice

VERSION = 1
CONTAINER_ENGINES = ("apptainer", "singularity", "podman", "docker")  # in the order of preference
CANCEL_NOTICE = "cancel-0"  # beside the manifests; it names the last array that was cancelled
STAND_ASIDE_SECONDS = 60  # for which an element keeps its place on a host that it is to avoid
_MAGIC = b"SWATHMAN"
_PREFIX = struct.Struct("<8sIIQ")
_SLICE = struct.Struct("<QI")
_ENTRY = struct.Struct("<IQIQI")
_SEAL = struct.Struct("<?I")  # `keeps_stdout`, and the checksum of all else in the header
_PIECE_BYTES = 16 * 1024 * 1024
_FARTHEST_OFFSET = 2**62


class ManifestError(Exception):
    """A manifest is damaged, or is of another format."""


class Kind(str, Enum):
    """The kind of a process says how the body of each of its tasks is run."""

    COMMAND = "command"  # run by `bash -o pipefail`
    SCRIPT = "script"  # run by `bash -euo pipefail`
    CALL = "call"  # passed to the process's program, in a Python worker


class Budget(NamedTuple):
    """A budget says when an element hands back the tasks that it has not started.

    Each limit grows to the element's own wait in the queue, since that is what handing back costs.
    """

    element_seconds: Optional[float] = None
    task_seconds: Optional[float] = None  # once one task has run this long
    last_start_seconds: Optional[float] = None  # never grows: a later start could outlast the job


class Gate(NamedTuple):
    """A gate names a run whose tasks must have succeeded before a detached run's may start."""

    run: str
    logs: str  # its folder of them, where its receipts are
    tasks: int
    paired: bool  # each task needs only the one with its own index


class Chain(NamedTuple):
    """A chain tells an element of a detached run what to do in a driver's place."""

    retries: int
    gates: list[Gate]


class Signals(NamedTuple):
    """This says what a scheduler means by the signals that it sends an element.

    Each is a name without SIG, or a number. Any that does not stop the element is a warning.
    """

    stops: Sequence[str] = ("TERM", "INT", "HUP", "XCPU")  # SIGKILL will follow
    kill_seconds: Optional[float] = None  # between a SIGTERM to every process and that SIGKILL
    asked: Sequence[str] = ()  # the user wants tasks to get these
    warning_seconds: Optional[float] = None  # this long before a time limit
    unasked: Sequence[str] = ()  # these come to every process, and tasks must survive them
    relay: str = ""  # bash that passes on to the job script what only a job's steps would get
    relayed: Sequence[str] = ()  # those signals


class Linger(NamedTuple):
    """This says how long an element that has run out of tasks waits for another group."""

    seconds: float
    until_seconds: float  # into its job, whose time limit is then near
    is_handed: bool = False  # this group goes to an element that lingers, and not to the queue
    driver: int = 0  # its pid, if it is the element's parent


class Header(NamedTuple):
    """The header holds what the tasks of an array have in common."""

    array: int
    salt: int
    submitted: float
    kind: Kind
    folder: str  # the caller's
    scratch: Optional[str]  # where tasks get folders: "" for the node's choice, None for no folders
    env: dict[str, str]
    cpus: int  # per task, as are the next three
    memory_mb: Optional[int]
    gpus: int
    time_seconds: Optional[float]
    pack: int
    budget: Budget
    pulse_seconds: Optional[float]
    python: str  # for calls: the user's interpreter, or empty for the runner's own
    python_path: list[str]
    program: bytes  # a pickled callable: a call's body in, (succeeded, value, message) out
    container: Optional[ContainerChoice] = None
    chain: Optional[Chain] = None
    python_version: str = ""  # the caller's, such as 3.12
    fatal_attempt: Optional[int] = None  # a failure at this attempt ends the run
    keeps_stdout: bool = False  # standard output is a result, as a command's always is
    grace_seconds: float = 5.0  # between SIGTERM and SIGKILL at a task's time limit
    checkpoint: bool = False
    whole_node: bool = False  # as many tasks run at once as fit, and `pack` is only an estimate
    most_at_once: int = 0  # on a whole node, or 0 for no bound
    nodes: int = 1
    avoid: Sequence[str] = ()  # short host names; an element on one hands back all its tasks
    end_seconds: Optional[float] = None  # the element's own limit, if tasks need grace before it
    signals: Optional[Signals] = None  # None where no scheduler sends any
    linger: Optional[Linger] = None
    notices_from: int = 0  # those before this offset are older than the array
    # What a failure leaves is kept from this attempt on, as far as it gets one of these claims.
    last_attempt: int = 1
    failure_claims: str = ""


_AFTER_SEAL = Header._fields[Header._fields.index("keeps_stdout") + 1 :]


class Entry(NamedTuple):
    """An entry is one attempt at one task, with its encoded spec."""

    task: int
    source_index: int
    attempt: int
    spec: bytes


class Layout:
    """Writes a manifest. It works out all offsets from the specs' lengths, before any is read."""

    def __init__(self, header: Header, spec_lengths: Sequence[Sequence[int]]) -> None:
        described = {**header._asdict(), "program": None}
        del described["keeps_stdout"]
        later = json.dumps({name: described.pop(name) for name in _AFTER_SEAL}).encode()
        head = fields.join([json.dumps(described).encode(), header.program])
        checksum = crc32(later, crc32(head, header.keeps_stdout))
        head += _SEAL.pack(header.keeps_stdout, checksum) + later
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
    """Reads one element's part of a manifest, one entry at a time, as they may be large."""

    def __init__(self, file: BinaryIO, start: int, element: int) -> None:
        self._file = file
        self._seek(start)
        magic, version, elements, head_bytes = _PREFIX.unpack(self._read(_PREFIX.size))
        if (magic, version) != (_MAGIC, VERSION):
            raise ManifestError(f"it is not a manifest of format {VERSION}")
        if not 0 <= element < elements:
            raise ManifestError(f"it has {elements} elements, so none is number {element}")
        self.elements: int = elements  # of the whole array
        self.header = _decode_header(self._read(head_bytes))
        self._seek(start + _PREFIX.size + head_bytes + _SLICE.size * element)
        offset, count = _SLICE.unpack(self._read(_SLICE.size))
        self.count: int = count
        self._seek(start + offset)

    def next_entry(self) -> Entry:
        task, index, attempt, length, checksum = _ENTRY.unpack(self._read(_ENTRY.size))
        spec = self._read(length)
        if not spec or crc32(spec) != checksum:
            raise ManifestError("a task in it is damaged")
        return Entry(task, index, attempt, spec)

    def _seek(self, offset: int) -> None:
        try:
            self._file.seek(min(offset, _FARTHEST_OFFSET))
        except OSError as error:
            if error.errno != errno.EINVAL:  # no file can be that long
                raise
            raise ManifestError("it ends too soon") from None

    def _read(self, size: int) -> bytes:
        """Read in pieces, so that a damaged length claims no more memory than the file holds."""
        data = self._file.read(size if size < _PIECE_BYTES else _PIECE_BYTES)
        if len(data) == size:
            return data
        pieces = [data]
        while size := size - len(pieces[-1]):
            if not pieces[-1]:
                raise ManifestError("it ends too soon")
            pieces.append(self._file.read(min(size, _PIECE_BYTES)))
        return b"".join(pieces)


def _decode_header(head: bytes) -> Header:
    try:
        count, *lengths = fields.PAIR.unpack_from(head)
        if count != len(lengths):
            raise ValueError("it has other fields")
        described, program = fields.split(head)
        end = fields.PAIR.size + sum(lengths)
        keeps_stdout, values = False, json.loads(described)
        if end != len(head):
            keeps_stdout, checksum = _SEAL.unpack(head[end : end + _SEAL.size])
            later = head[end + _SEAL.size :]
            if crc32(later, crc32(memoryview(head)[:end], keeps_stdout)) != checksum:
                raise ValueError("its checksum differs")
            known = json.loads(later or "{}")
            values |= {name: known[name] for name in _AFTER_SEAL if name in known}
        header = Header(**values)
        return header._replace(
            kind=Kind(header.kind),
            budget=Budget(*header.budget),
            program=program,
            chain=header.chain and Chain(header.chain[0], [Gate(*g) for g in header.chain[1]]),
            container=header.container and ContainerChoice(*header.container),
            keeps_stdout=keeps_stdout,
            avoid=tuple(header.avoid),
            linger=header.linger and Linger._make(header.linger[: len(Linger._fields)]),
            signals=header.signals and Signals._make(header.signals[: len(Signals._fields)]),
        )
    except (ValueError, TypeError, LookupError, RecursionError, struct.error):
        raise ManifestError("its header is damaged") from None
