"""Tasks, their outcomes, and the two-way contract between a task source and the driver."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from hashlib import blake2b
from typing import NamedTuple, Protocol

from msgspec import Struct

from swath.formats import fields
from swath.formats.causes import Cause
from swath.formats.checksums import Listing
from swath.formats.log import Stream
from swath.formats.manifest import Kind
from swath.formats.spec import Item
from swath.model.resources import Resources
from swath.model.settings import Settings

KEY_BYTES = 16
NO_OUTPUT = 0


def make_key(*parts: bytes) -> bytes:
    return blake2b(fields.join(parts), digest_size=KEY_BYTES).digest()


class ProcessInfo(Struct, frozen=True, eq=False):
    """What the tasks of one template share. Its name is unique within a run."""

    name: str
    settings: Settings
    kind: Kind
    in_scratch: bool = False  # otherwise its tasks run in the caller's folder
    program: bytes = b""  # for calls: see `formats.manifest.Header`
    cancellable: bool = False  # whether the driver asks `TaskSource.still_wants`


class Task(Struct, frozen=True, gc=False):
    process: ProcessInfo
    index: int  # from 0 within its process; its outcome carries the same
    spec: bytes  # see `formats.spec`
    resources: tuple[Resources, ...]  # by attempt; the last repeats
    key: bytes = b""  # equal for tasks that do the same; empty if it is never to be matched
    place: int = 0  # below 2**63; tells equal tasks apart, and does not depend on timing
    reuse: bool = False  # whether a success in an earlier run may stand for it
    # Instead of `spec`, where that is costly: it is called only if the task has to run. None says
    # that it cannot run yet. The driver then forgets the task, and the source gives it again later.
    write_spec: Callable[[], bytes | None] | None = None

    def full_spec(self) -> bytes | None:
        return self.write_spec() if self.write_spec else self.spec


class Result(Struct, frozen=True, gc=False):
    """How one attempt ended."""

    cause: Cause | None  # None is success
    exit_code: int | None = None  # minus the signal's number; None if the task never ended
    seconds: float = 0.0
    message: str = ""  # the runner's or the scheduler's own words
    output: int = NO_OUTPUT  # a reference for `DriverLink.read`


class Outcome(Struct, frozen=True, gc=False):
    """The one final word on a task."""

    process: str
    index: int
    result: Result
    attempt: int
    reused: bool = False
    label: str = ""  # of failures only


class DriverLink(Protocol):
    """What the driver does for a task source. Any thread may call these."""

    def wake(self) -> None:
        """Something has changed, so look at the source again soon."""

    def read(self, output: int, stream: Stream) -> Iterator[bytes]:
        """One stream of an attempt, in pieces, from the store."""

    def call_back_unstarted(self) -> None:
        """Take back what is queued, where the backend can, so that `still_wants` is asked again."""

    def knows(self, key: bytes) -> bool:
        """Whether an earlier run or driver had a task with this key. Only its thread may ask."""


class Published(NamedTuple):
    """One file as swath left it at its destination."""

    output: str  # where its output went: to the same place, or to a folder above that
    process: str
    size: int
    version: str


class PublishedFiles(Protocol):
    """What was published from a store, by resolved path or URL. Any thread may call these."""

    def at(self, place: str) -> Published | None: ...

    def below(self, output: str) -> dict[str, Published]:
        """The files that came with a folder which was published there."""

    def add(self, place: str, entry: Published) -> None: ...

    def flush(self) -> None: ...


class StoredFiles(Protocol):
    """All that a task source does with the files in the store. Any thread may call these."""

    @property
    def folder(self) -> str:
        """The store's own, which is no part of any input."""

    @property
    def published(self) -> PublishedFiles: ...

    def confirmed(self, item: Item) -> Item | None:
        """The item with its present checksums, or None if its file is gone or has changed."""

    def locate(self, path: str) -> str:
        """An item's path, as an absolute one on this host or a URL."""

    def for_task(self, item: Item) -> Item:
        """As a node can get it. The user's own file is copied, where nodes cannot see it."""

    def local_path(self, item: Item) -> str:
        """A path on this host that outlasts the run. The file is made or fetched if need be."""

    def copy_to(self, path: str, target: str) -> None:
        """Straight to a new path on this host. Raises OSError, as does `listing`."""

    def listing(self, path: str) -> Listing: ...

    def keep(self, name: str, identity: bytes, pieces: Iterable[bytes]) -> Item:
        """A new file, as tasks can get it. `pieces` is not read if `identity` was kept before."""

    def remove(self, path: str) -> None:
        """A file that `keep` made, and that nothing needs any more."""


class TaskSource(Protocol):
    """Where tasks come from and outcomes go. The driver calls these from its one thread.

    None of them may wait for long. An exception from one ends the run: the driver cancels its
    jobs, keeps what has finished, and passes the exception on.
    """

    def start(self, link: DriverLink) -> None: ...

    def take(self, most: int) -> Sequence[Task]:
        """Up to `most` new tasks. Giving exactly `most` says that more are ready right now."""

    def more_can_come(self, process: str) -> bool:
        """Whether a partial array of this process should wait a moment for more tasks."""

    def finished(self, outcome: Outcome) -> None:
        """Called once for each task that was taken, unless the run ends early."""

    def is_done(self) -> bool:
        """No task will come, and every outcome so far has been dealt with."""

    def objection(self, outcome: Outcome) -> str | None:
        """Why a success does not count. Asked only where `check` is a function."""
        return None

    def still_wants(self, process: str, index: int) -> bool:
        """Asked each time that a cancellable task is about to be submitted."""
        return True
