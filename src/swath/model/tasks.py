"""This module has tasks, their outcomes, and the contract between their source and the driver."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from hashlib import blake2b
from typing import NamedTuple, Protocol

from msgspec import Struct

from swath.formats import fields
from swath.formats.causes import Cause
from swath.formats.checksums import Listing
from swath.formats.log import Stream
from swath.formats.manifest import Kind
from swath.formats.spec import Item
from swath.model.conda import Conda
from swath.model.origins import Origins
from swath.model.resources import Resources
from swath.model.settings import Settings

KEY_BYTES = 16
NO_OUTPUT = 0


def make_key(*parts: bytes) -> bytes:
    return blake2b(fields.join(parts), digest_size=KEY_BYTES).digest()


class ProcessInfo(Struct, frozen=True, eq=False):
    """This is what the tasks of one process share. Its name is unique within a run."""

    name: str
    settings: Settings
    kind: Kind
    in_scratch: bool = False  # otherwise its tasks run in the caller's folder
    program: bytes = b""  # for calls: see `formats.manifest.Header`
    cancellable: bool = False  # whether the driver asks `TaskSource.still_wants`
    pool: str = ""  # the one that runs its tasks; empty for the run's main one
    conda: Conda | None = None
    requests_vary: bool = False  # from task to task, so similar ones may be rounded up
    comes_in_bursts: bool = False  # a client hands over its tasks one by one, as fast as it can
    most_at_once: int = 0  # of its tasks, or 0 for no limit of its own
    followers: frozenset[str] = frozenset()  # all the processes downstream, if it is temporary


class Task(Struct, frozen=True, gc=False):
    """A task is one shell script or Python call, as a source gives it to the driver."""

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
    """A result says how one attempt ended."""

    cause: Cause | None  # None is success
    exit_code: int | None = None  # minus the signal's number; None if the task never ended
    seconds: float = 0.0
    message: str = ""  # the runner's or the scheduler's own words
    output: int = NO_OUTPUT  # a reference for `DriverLink.read`
    host: str = ""  # of a failure, if that is known


class Outcome(Struct, frozen=True, gc=False):
    """An outcome is the one final word on a task."""

    process: str
    index: int
    result: Result
    attempt: int
    reused: bool = False
    label: str = ""  # of failures only
    inherited: bool = False  # an earlier driver of the run had the task


class Record(NamedTuple):
    """This says where an attempt's last record lies, which tells it from all others in a store."""

    log: str
    salt: int
    offset: int


class DriverLink(Protocol):
    """This is what the driver does for a task source. Any thread may call these."""

    def wake(self) -> None:
        """Have the driver look at the source again soon."""

    def read(self, output: int, stream: Stream) -> Iterator[bytes]:
        """Yield one stream of an attempt, in pieces, from the store."""

    def whole(self, output: int, stream: Stream) -> bytes:
        """Return all of one stream of an attempt."""

    def record_of(self, output: int) -> Record:
        """Return what stands for a success's output in any run."""

    def call_back_unstarted(self) -> None:
        """Take back what is queued, where the backend can, so that `still_wants` is asked again."""

    def cancel(self, process: str, indices: Collection[int]) -> None:
        """End these tasks, which then get no outcome. Others of their groups are left alone."""

    def knows(self, key: bytes) -> bool:
        """Say whether an earlier run or driver had a task with this key. Ask from its thread."""

    def remove_stored(self, output: int, path: str, may_be_gone: bool) -> None:
        """Remove an attempt's stored file soon, unless another run uses it. Ask from its thread."""


class Published(NamedTuple):
    """This is one file as swath left it at its destination."""

    output: str  # where its output went: to the same place, or to a folder above that
    process: str
    size: int
    version: str


class PublishedFiles(Protocol):
    """This records what was published from a store, by resolved path or URL, for any thread."""

    def at(self, place: str) -> Published | None: ...

    def below(self, output: str) -> dict[str, Published]:
        """Return the files that came with a folder which was published there."""

    def add(self, place: str, entry: Published) -> None: ...

    def flush(self) -> None: ...


class StoredFiles(Protocol):
    """This is all that a task source does with the files in the store, from any thread."""

    @property
    def folder(self) -> str:
        """Return the store's own folder, which is no part of any input."""

    @property
    def published(self) -> PublishedFiles: ...

    def confirmed(self, item: Item) -> Item | None:
        """Return the item with its present checksums, or None if its file is gone or changed."""

    def locate(self, path: str) -> str:
        """Return an item's path, as an absolute one on this host or a URL."""

    def path_here(self, path: str) -> str | None:
        """Return where a stored file lies on this host, or None if the store is elsewhere."""

    def for_task(self, item: Item) -> Item:
        """Return the item as a node can get it. A user's file is copied if nodes cannot see it."""

    def local_path(self, item: Item) -> str:
        """Return a path on this host that outlasts the run. The file is made or fetched for it."""

    def copy_to(self, path: str, target: str) -> None:
        """Copy straight to a new path on this host. It raises OSError, as does `listing`."""

    def listing(self, path: str) -> Listing: ...

    def keep(self, name: str, identity: bytes, pieces: Iterable[bytes]) -> Item:
        """Store a new file for tasks. `pieces` is not read if `identity` was kept before."""

    def remove(self, path: str) -> None:
        """Remove a file that `keep` made, and that nothing needs any more."""

    def read_only(self) -> "StoredFiles":
        """Return the same files for a dry run, which adds none to the store."""


class TaskSource(Protocol):
    """Tasks come from a source, and outcomes go to it. The driver calls it from its one thread.

    No method may wait for long. An exception from one ends the run: the driver cancels its jobs,
    keeps what has finished, and passes the exception on. But see `outlasts_mistakes`.
    """

    follows_starts: bool = False  # whether it is told of every task that has `started`
    follows_output: bool = False  # whether it is told what tasks `wrote`

    def environments(self) -> Iterable[tuple[str, Conda]]:
        """Give the conda environments to make before the run begins, each after its pool."""
        return ()

    def start(self, link: DriverLink) -> None:
        """Take note of the driver, before anything else is asked."""
        return

    def take(self, most: int) -> Sequence[Task]:
        """Give up to `most` new tasks. Giving exactly `most` says that more are ready now."""

    def is_done(self) -> bool:
        """Say whether no task will come, and every outcome so far has been dealt with."""

    def more_can_come(self, process: str) -> bool:
        """Say whether a partial array of this process should wait a moment for more tasks."""
        return False

    def outlasts_mistakes(self) -> bool:
        """Say whether tasks that have begun should finish after a `SwathError`, to be reused."""
        return False

    def origins(self, tasks: Sequence[Task]) -> Origins | None:
        """Describe tasks of one process that were just taken and have to run, for the journal."""
        return None

    def origins_to_compare(self, tasks: Sequence[Task]) -> Origins | None:
        """Describe them for a second reader, who is also given what they share only once."""
        return None

    def forced(self) -> Collection[str]:
        """Return the processes that are to run anew, even where an earlier driver had them."""
        return ()

    def started(self, tasks: Iterable[tuple[str, int, str]]) -> None:
        """Hear that attempts have begun. Each has a process, an index and a host. Read them now."""
        return

    def wrote(self, process: str, index: int, outputs: Sequence[int], *, has_ended: bool) -> None:
        """Hear of more of an attempt's output, as references for `DriverLink.read`."""
        return

    def finished(self, outcome: Outcome) -> None:
        """Take a task's one outcome. It has none if its source cancels it or the run ends early."""
        return

    def all_finished(self, outcomes: Sequence[Outcome]) -> None:
        """Take outcomes that have come together, which a source may do faster than one by one."""
        for outcome in outcomes:
            self.finished(outcome)

    def objection(self, outcome: Outcome) -> str | None:
        """Say why a success does not count. It is asked only where `check` is a function."""
        return None

    def still_wants(self, process: str, index: int) -> bool:
        """Say whether a cancellable task is still wanted, each time that it is to be submitted."""
        return True

    def still_wanted(self, tasks: Sequence[tuple[str, int]]) -> list[bool]:
        """Say that of many tasks, which a source may do faster than one by one."""
        return [self.still_wants(*name) for name in tasks]
