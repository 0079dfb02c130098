"""A driver's own record: what it was given, what it submitted, and which result won.

Each driver of a run appends to a journal of its own. A frame holds the entries of one step, as a
MessagePack list, so a crash leaves all of a step or none. A reader ignores fields that it does not
know, so adding one with a default needs no new version.
"""

import threading
from collections.abc import Iterator

import msgspec
from msgspec import Struct

from swath.formats import frames
from swath.formats.causes import Cause
from swath.model.errors import StoreError
from swath.model.resources import Resources
from swath.store.volumes.volume import Volume

VERSION = 1
_SALT = 0x4A524E4C
_END_BYTES = 64 * 1024


class _Entry(Struct, frozen=True, tag=True, omit_defaults=True):
    pass


class Claim(_Entry, frozen=True):
    """The first entry."""

    version: int
    time: float
    host: str
    pid: int
    salt: int  # of the run's logs
    backend: str
    title: str
    folder: str
    reuses: bool = True  # whether it may take results from earlier runs


class Graph(_Entry, frozen=True):
    """A workflow's processes, upstream first, each with those that feed it."""

    feeders: dict[str, list[str]]


class Beat(_Entry, frozen=True):
    time: float


class Tasks(_Entry, frozen=True):
    """Tasks of one process get the numbers from `first` on."""

    time: float
    first: int
    process: str
    indices: list[int]
    keys: bytes  # one after another; empty for tasks that have none
    places: list[int]


class Intent(_Entry, frozen=True):
    """Safe on disk before the scheduler hears of the array."""

    time: float
    array: int
    tag: str
    process: str
    groups: list[list[int]]
    resources: Resources  # of each task
    pack: int
    throttle: int | None
    guessed: bool
    checked: bool  # a success counts only once a function in the driver has passed it
    manifest: str
    offset: int
    setup: list[str] = []


class Accepted(_Entry, frozen=True):
    array: int
    job: str


class Refused(_Entry, frozen=True):
    array: int


class Withdrawing(_Entry, frozen=True):
    array: int


class Withdrawn(_Entry, frozen=True):
    array: int
    elements: list[int]


class Died(_Entry, frozen=True):
    """These elements are gone, and the blame has been shared out."""

    elements: list[tuple[int, int]]  # array and index


class Attempt(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    task: int
    attempt: int
    log: int  # a position in `Attempts.logs`
    offsets: list[int]  # of the records that hold its output; empty if it left none
    seconds: float
    exit_code: int | None
    cause: Cause | None = None
    message: str = ""
    next: tuple[int, int, bool, int] | None = None  # its standing if it runs again


class Attempts(_Entry, frozen=True):
    logs: list[tuple[str, int]]  # path and salt
    attempts: list[Attempt]
    reused: bool = False  # these are successes of earlier runs


class Wait(Struct, frozen=True, array_like=True):
    run: tuple[str, int]  # stem and serial
    paired: bool  # task by task; otherwise for all of it


class Detached(_Entry, frozen=True):
    """The last entry of a first journal: all is queued, and no driver will watch it."""

    time: float
    tasks: int
    retries: int  # which happen in place
    waits: list[Wait]
    jobs: list[str]  # that it waits for too, and that are not swath's
    # Why none of it was queued, if what it waits for had already failed.
    cancel_reason: str = msgspec.field(name="doom")


class End(_Entry, frozen=True):
    """No job of the run is left. Without this entry, a run is live or waits to be adopted."""

    time: float
    how: str  # finished, interrupted, stopped or, if it was detached, cancelled
    reason: str = ""
    polls: int = 0  # the last driver's status calls
    ignored: int = 0  # of the failed tasks, those with on_error = "ignore"


Entry = (
    Claim
    | Graph
    | Beat
    | Tasks
    | Intent
    | Accepted
    | Refused
    | Withdrawing
    | Withdrawn
    | Died
    | Attempts
    | Detached
    | End
)

_ENCODER = msgspec.msgpack.Encoder()
_DECODER = msgspec.msgpack.Decoder(list[Entry])


def printable(text: str) -> str:
    """Bytes that are not UTF-8 can come with any argument or path; entries hold only Unicode."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def encode(*entries: Entry) -> bytes:
    return frames.frame(_ENCODER.encode(entries), _SALT)


def read(
    volume: Volume, path: str, offset: int = 0, size: int | None = None
) -> Iterator[tuple[Entry, int]]:
    """Each intact entry, with the offset just past its frame."""
    for start, body in frames.scan(volume.read(path, offset, size), _SALT):
        try:
            entries = _DECODER.decode(body)
        except msgspec.DecodeError as error:
            raise StoreError(
                f"cannot read {volume.locate(path)}: {error}. Upgrade swath."
            ) from None
        for entry in entries:
            if isinstance(entry, Claim) and entry.version > VERSION:
                raise StoreError(
                    f"{volume.locate(path)} has format {entry.version}. Upgrade swath."
                )
            yield entry, offset + start + frames.HEADER_BYTES + len(body)


def read_claim(volume: Volume, path: str) -> Claim | None:
    entries = (entry for entry, _ in read(volume, path, 0, _END_BYTES))
    return next((entry for entry in entries if isinstance(entry, Claim)), None)


def read_last(volume: Volume, path: str) -> list[Entry]:
    """The entries that lie wholly in the last stretch of a journal."""
    return [entry for entry, _ in read(volume, path, max(0, volume.size(path) - _END_BYTES))]


class Journal:
    """The writing end. Only `beat` may be called from another thread."""

    def __init__(self, volume: Volume, path: str) -> None:
        self._volume = volume
        self._path = path
        self._unwritten: list[Entry] = []
        self._waiting: list[bytes] = []
        self.has_ended = False
        self._lock = threading.Lock()

    def add(self, entry: Entry) -> None:
        self._unwritten.append(entry)

    def flush(self, *, sync: bool = False) -> None:
        """What a failed write held is kept, and written again by the next.

        Where each write costs a request, steps wait for the next sync, as they may in a cache.
        """
        if self._unwritten or (sync and self._waiting):
            self._write(encode(*self._unwritten), sync=sync)
            self._unwritten.clear()

    def beat(self, time: float) -> None:
        self._write(encode(Beat(time)), sync=True)

    def end(self, end: End | Detached) -> None:
        """In a frame of its own, so that a look at the end of the file finds it."""
        self.flush(sync=True)
        self._write(encode(end), sync=True, last=True)

    def _write(self, frame: bytes, *, sync: bool, last: bool = False) -> None:
        with self._lock:
            if self.has_ended:
                return
            if self._volume.pace_seconds and not sync:
                self._waiting.append(frame)
                return
            self._volume.append(self._path, [*self._waiting, frame], sync=sync)
            self._waiting.clear()
            self.has_ended = last
