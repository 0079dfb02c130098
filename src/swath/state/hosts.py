"""This module weighs whether a failure is the fault of its task, or of the host that ran it.

A bad host fails every task at once, is therefore always free, and so gets most of the work. A
broken command fails everywhere, and a flaky one anywhere. To tell these apart takes two signs:

1. The host has a streak of failures that is too long to be chance, beside how others are doing.
   It is then a *suspect*, and gets no more work of that process.
2. A task from that streak succeeds elsewhere. The host is then *bad*, and what it cost is given
   back. If instead such tasks fail elsewhere too, it is cleared.

A streak goes by the order in which tasks started. So a long task from before the host went bad
cannot clear it, and tasks that fail early make no streak while later ones run on.

A retry gives the second sign by itself. A last attempt has none, so its failure is held back for a
moment, and a few of a suspect's are tried elsewhere. `plan.hosts` decides when.

All of this is a live driver's knowledge. Only its verdicts on tasks are journalled.
"""

import math
from collections import Counter, defaultdict
from enum import Enum, auto
from typing import NamedTuple

from msgspec import Struct, field

from swath.model.tasks import Result

_MOST_GIVEN_BACK = 3  # for one task, so that a run ends even if every host turns bad
_TICK_SECONDS = 1e-6


class Standing(Enum):
    """A host has one of these standings with each process."""

    GOOD = auto()
    SUSPECT = auto()
    BAD = auto()
    CANNOT_START = auto()  # elements die or hang there, so no task's own failure is in question


class Doubt(NamedTuple):
    """This is a task's last failure, held back until more is known of its host."""

    result: Result
    since: float


class HostRecord(Struct, eq=False):
    """This says how one process has fared on one host."""

    pool: str
    process: str
    host: str
    standing: Standing = Standing.GOOD
    since: float = 0.0  # when it lost its good standing
    why: str = ""  # elements cannot start, until the user has been told
    latest_start: float = -math.inf  # of a task
    starts: dict[int, float] = field(default_factory=dict)  # of running tasks; no two are equal
    successes: int = 0  # of first attempts, as are the failures, since a retry differs
    failures: int = 0
    streak_starts: list[float] = field(default_factory=list)  # no later start has succeeded
    seconds: float = 0.0  # that the latest failure took
    was_bad: bool = False  # its time is served, but one failure before a success renews it
    round: int = 0  # how many streaks have ended
    succeeded_elsewhere: int = 0  # of the tasks in the streak, as are the next two
    failed_elsewhere: int = 0
    on_trial: set[int] = field(default_factory=set)  # given back, to see how they do elsewhere
    doubts: dict[int, Doubt] = field(default_factory=dict)  # by task

    @property
    def has_started(self) -> bool:
        return self.latest_start > -math.inf

    @property
    def streak(self) -> int:
        return len(self.streak_starts)

    @property
    def is_unproven(self) -> bool:
        """Say whether the host has had no success, at all or since its latest failure."""
        return bool(self.streak or not self.successes)

    def clear(self) -> None:
        """End the streak, and restore the host's good standing."""
        self.standing = Standing.GOOD
        self.streak_starts.clear()
        self.succeeded_elsewhere = self.failed_elsewhere = 0
        self.round += 1
        self.on_trial.clear()


class Hosts:
    """This keeps the evidence on all the hosts of a run."""

    def __init__(self) -> None:
        self.records: defaultdict[str, dict[str, HostRecord]] = defaultdict(dict)  # by process
        self.troubled: dict[HostRecord, None] = {}  # those that `plan.hosts` has to look at
        self.doubted: dict[int, HostRecord] = {}  # by task
        # The open tasks that have failed, each with where and in which streak.
        self.failed: defaultdict[int, list[tuple[HostRecord, int]]] = defaultdict(list)
        self._given_back = Counter[int]()

    def record(self, pool: str, process: str, host: str) -> HostRecord:
        records = self.records[process]
        if host not in records:
            records[host] = HostRecord(pool, process, host)
        return records[host]

    def task_started(self, record: HostRecord, task: int, now: float) -> None:
        # Records that are read together still keep their order.
        start = now if now > record.latest_start else record.latest_start + _TICK_SECONDS
        record.starts[task] = record.latest_start = start

    def element_began(self, record: HostRecord) -> None:
        if record.standing is Standing.CANNOT_START:
            record.clear()

    def cannot_start(self, record: HostRecord, why: str, now: float) -> None:
        if record.standing is not Standing.CANNOT_START:
            record.standing, record.since, record.why = Standing.CANNOT_START, now, why
            self.troubled[record] = None

    def task_succeeded(self, record: HostRecord, task: int, attempt: int) -> None:
        record.successes += attempt == 1
        record.was_bad = False
        start = record.starts.pop(task, math.inf)
        if record.streak_starts:
            record.streak_starts = [each for each in record.streak_starts if each > start]
            if not record.streak_starts:
                record.clear()
        if task in self.failed:
            for other in self._streaks_with(task) - {record}:
                other.succeeded_elsewhere += 1
            self.forget(task)

    def task_failed(self, record: HostRecord, task: int, attempt: int, seconds: float) -> None:
        start = record.starts.pop(task, record.latest_start)
        streaks = self._streaks_with(task)
        tried_for = {other for other in streaks if task in other.on_trial}
        # A trial says nothing on a host that has yet to succeed, and may be a second bad one.
        is_void = tried_for and record not in streaks and not record.successes
        for other in tried_for:
            other.on_trial.remove(task)
        if record.was_bad and record.standing is Standing.GOOD:
            record.standing, record.since = Standing.BAD, start
        if is_void or record.was_bad or (task not in self.failed and attempt == 1):
            record.failures += 1
            record.streak_starts.append(start)
            record.seconds = seconds
            self.troubled[record] = None
        else:
            for other in (
                streaks - {record} if record.standing is Standing.GOOD else tried_for & {record}
            ):
                other.failed_elsewhere += 1
        self.failed[task].append((record, record.round))

    def latest(self, task: int) -> HostRecord | None:
        """Return where a task last failed, if that host has had no success since."""
        record, number = self.failed[task][-1] if task in self.failed else (None, 0)
        return record if record and record.streak and record.round == number else None

    def give_back(self, task: int) -> bool:
        """Say whether the task may run once more at no cost, and count that."""
        allowed = self._given_back[task] < _MOST_GIVEN_BACK
        self._given_back[task] += allowed
        return allowed

    def owes(self, task: int) -> bool:
        """Say whether a bad host has cost the task more attempts than it was given back."""
        on_bad = (record.standing is Standing.BAD for record, _ in self.failed.get(task, ()))
        return sum(on_bad) > self._given_back[task]

    def doubt(self, record: HostRecord, task: int, result: Result, now: float) -> None:
        self.doubted[task] = record
        record.doubts[task] = Doubt(result, now)
        self.troubled[record] = None

    def end_doubt(self, task: int) -> Result:
        return self.doubted.pop(task).doubts.pop(task).result

    def forget(self, task: int) -> None:
        """Drop what is known of a task that has ended."""
        for record, _ in self.failed.pop(task, ()):
            record.on_trial.discard(task)
        del self._given_back[task]
        if task in self.doubted:
            self.end_doubt(task)

    def _streaks_with(self, task: int) -> set[HostRecord]:
        earlier = self.failed.get(task, ())
        return {record for record, number in earlier if record.round == number}
