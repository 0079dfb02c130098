"""This module keeps the little that `swath status` has learnt of a run on this host.

That is what it shows of an ended run, with its size, and which drivers it has awaited in vain. Like
the index, it is only a cache.
"""

from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import TypeVar

import msgspec
from msgspec import structs

from swath.formats import frames
from swath.model.errors import StoreError
from swath.model.tasks import Outcome, make_key
from swath.state import entries
from swath.state.tasks import TaskState
from swath.store import journal, turns
from swath.store.history import History
from swath.store.layout import RunName, Store
from swath.store.leases import DriverStatus
from swath.store.volumes.folder import Folder
from swath.transport.private import private_folder

_VERSION = 4
_FAILURES_KEPT = 5

_T = TypeVar("_T")
Reader = Callable[[RunName], History]


class Overview(msgspec.Struct, frozen=True):
    """An overview has a run's state, its counts and its first failures."""

    name: str
    state: str
    claims: list[entries.Claim]
    end: entries.End | None
    jobs: list[str]
    counts: dict[str, dict[str, int]]  # by process and state
    first_failures: list[Outcome]
    terms: entries.Detached | None
    ignored: int
    retries: int
    failed_on: dict[str, int]  # failures, by host
    hosts: int  # that ran elements, if any task failed

    def total(self, state: TaskState) -> int:
        return sum(counts[state.word] for counts in self.counts.values())


def overview_of(history: History) -> Overview:
    failed = islice(history.tasks(TaskState.FAILED), _FAILURES_KEPT)
    failed_on = history.failed_on()
    return Overview(
        name=str(history.run),
        state=history.state,
        claims=history.claims,
        end=history.end,
        jobs=list(history.jobs.values()),
        counts={
            process: {state.word: counts[state] for state in TaskState}
            for process, counts in history.counts().items()
        },
        first_failures=[row.outcome(history.label(row.task)) for row in failed],
        terms=history.run_state.detached,
        ignored=history.ignored,
        retries=history.run_state.retries,
        failed_on=dict(failed_on),
        hosts=history.logs.count_hosts() if failed_on else 0,
    )


def recall_overview(store: Store, run: RunName, read: Reader) -> Overview:
    return structs.replace(_recall(store, run, read), name=store.names().get(run, str(run)))


def recall_overviews(store: Store, read: Reader) -> dict[RunName, Overview]:
    """Return the overview of every run, the latest last."""
    overviews = (
        (run, structs.replace(_recall(store, run, read), name=name))
        for run, name in store.names().items()
    )
    return dict(sorted(overviews, key=lambda each: turns.turn_of(next(iter(each[1].claims), None))))


def note_silence(seen: DriverStatus) -> None:
    remember(_name_of_silence(seen), "silent")


def was_silent(seen: DriverStatus) -> bool:
    """Say whether this driver has been awaited in vain, and has written nothing since."""
    with suppress(StoreError):
        return bool(Folder(private_folder()).size(_name_of_silence(seen)))
    return False


def _name_of_silence(seen: DriverStatus) -> str:
    return f"overviews/{make_key(msgspec.msgpack.encode([seen.claim, seen.size])).hex()}"


def cache_name(store: Store, run: RunName, *subject: str) -> str:
    """Return a name in the cache that holds while the run's journals are as they are now."""
    marks = [
        (journal.read_claim(store, run, number), store.volume.size(run.journal(number)))
        for number in store.journals(run)
    ]
    stamp = msgspec.msgpack.encode([_VERSION, journal.printable(run.folder), marks, *subject])
    return f"overviews/{make_key(stamp).hex()}"


def recall(name: str, kind: type[_T]) -> _T | None:
    with suppress(StoreError, msgspec.DecodeError):
        kept = frames.body_at(Folder(private_folder()).read(name), 0, _VERSION)
        return msgspec.msgpack.decode(kept or b"", type=kind)
    return None


def remember(name: str, value: object) -> None:
    with suppress(StoreError):
        cache = Folder(private_folder())
        cache.make_folder("overviews")
        cache.replace(name, frames.frame(msgspec.msgpack.encode(value), _VERSION))


def _recall(store: Store, run: RunName, read: Reader) -> Overview:
    if overview := recall(name := cache_name(store, run), Overview):
        return overview
    overview = overview_of(history := read(run))
    if history.is_closed:
        remember(name, overview)
    return overview
