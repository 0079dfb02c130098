"""What has happened in a run, from its files alone: no scheduler is asked, nothing unpickled."""

from array import array
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from enum import IntEnum
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from msgspec import structs

from swath.formats import log
from swath.formats.causes import Cause
from swath.formats.manifest import Entry, Header
from swath.model.errors import SwathError
from swath.model.tasks import NO_OUTPUT, Result
from swath.store import journal, leases
from swath.store.endings import Endings
from swath.store.layout import RunName, Store
from swath.store.logs.outputs import OutputReader
from swath.store.logs.reader import Logs
from swath.store.manifests import entries_of, label_of


class TaskState(IntEnum):
    WAITING = 0
    QUEUED = 1
    RUNNING = 2
    DONE = 3
    REUSED = 4
    FAILED = 5
    CANCELLED = 6

    @cached_property
    def word(self) -> str:
        return self.name.lower()


class TaskRow(NamedTuple):
    task: int
    process: str
    source_index: int
    state: TaskState
    attempt: int
    result: Result | None  # of the latest attempt that has ended


class Submitted(NamedTuple):
    intent: journal.Intent
    element: int
    header: Header
    entry: Entry


_LOST_CLAIM = journal.Claim(journal.VERSION, 0, "?", 0, 0, "?", "(its journal is damaged)", "")
_STATES = tuple(TaskState)
_CANCEL_THE_OPEN = bytes(s if s >= TaskState.DONE else TaskState.CANCELLED for s in range(256))


def latest_run(store: Store) -> RunName:
    def claimed_at(run: RunName) -> float:
        numbers = store.journals(run)
        claim = journal.read_claim(store.volume, run.journal(numbers[-1])) if numbers else None
        return claim.time if claim else 0.0

    newest_of_each_stem = {run.stem: run for run in store.runs()}
    if not newest_of_each_stem:
        raise SwathError(
            f"there are no runs in {store}. "
            "Change to the folder where the run began, or give --store."
        )
    return max(newest_of_each_stem.values(), key=claimed_at)


class History:
    def __init__(
        self, store: Store, run: RunName, time: float, later: Iterable[journal.Entry] = ()
    ) -> None:
        """`later` has verdicts on a detached run that are in no journal yet."""
        self.store = store
        self.run = run
        self.outputs = OutputReader(store.volume)
        self.driver_status = leases.driver_status(store, run, time, leases.this_host())
        self.claims: list[journal.Claim] = []
        self.end: journal.End | None = None
        self.terms: journal.Detached | None = None
        self.jobs: dict[int, str] = {}
        self.feeders: dict[str, list[str]] = {}
        self.intents: dict[int, journal.Intent] = {}
        self._processes: list[str] = []  # by task, as are the rest
        self._indices = array("Q")
        self._states = bytearray()
        self._arrays = array("I")  # the latest that it was in
        self._endings = Endings()
        self._unended: dict[int, tuple[int, Result]] = {}
        for number in store.journals(run):
            for entry, _ in journal.read(store.volume, run.journal(number)):
                self._apply(entry)
        if not self.claims and (self.end or len(self)):
            began = min((each.time for each in self.intents.values()), default=time)
            self.claims.append(structs.replace(_LOST_CLAIM, time=began))
        self.is_closed = self.end is not None  # in its journals, so that it cannot change
        if self.claims and not self.end:
            self._catch_up(Logs(store.volume, run, self.claims[0].salt, self.outputs))
            for entry in later:
                self._apply(entry)
        if self.end:
            self._states = self._states.translate(_CANCEL_THE_OPEN)

    @property
    def state(self) -> str:
        if self.end:
            return self.end.how
        if self.terms:
            return "running" if max(self._states, default=0) > TaskState.QUEUED else "queued"
        return "running" if self.driver_status.looks_live else "abandoned"

    @property
    def ignored(self) -> int:
        """How many failed with on_error = "ignore". It is known once the run has ended."""
        return min(self.end.ignored, self._states.count(TaskState.FAILED)) if self.end else 0

    @property
    def went_well(self) -> bool:
        """It has finished, and all that did not succeed were ignored."""
        unsuccessful = sum(map(self._states.count, (TaskState.FAILED, TaskState.CANCELLED)))
        return self.state == "finished" and unsuccessful == self.ignored

    @property
    def is_under_way(self) -> bool:
        """Jobs go on without their driver."""
        if self.state == "abandoned":
            return TaskState.QUEUED in self._states or TaskState.RUNNING in self._states
        return not self.end

    def counts(self) -> dict[str, Counter[TaskState]]:
        by_process: dict[str, Counter[TaskState]] = {}
        for (process, state), count in Counter(
            zip(self._processes, self._states, strict=True)
        ).items():
            by_process.setdefault(process, Counter())[TaskState(state)] = count
        return by_process

    def __len__(self) -> int:
        return len(self._states)

    def row(self, task: int) -> TaskRow:
        ended, state = self._endings.of(task), _STATES[self._states[task]]
        attempt, result = ended[-1] if ended else (0, None)
        return TaskRow(task, self._processes[task], self._indices[task], state, attempt, result)

    def tasks(self, *states: TaskState) -> Iterator[TaskRow]:
        """Those in any of these states; by default all."""
        wanted = frozenset(states or TaskState)
        return (self.row(task) for task, state in enumerate(self._states) if state in wanted)

    def attempts(self, task: int) -> list[tuple[int, Result, bool]]:
        """In order, each with whether it has a verdict. One that has none has only its output."""
        attempts = [(attempt, result, True) for attempt, result in self._endings.of(task)]
        return attempts + ([(*self._unended[task], False)] if task in self._unended else [])

    def failed_attempts(self) -> Iterator[tuple[int, int, Result]]:
        """Each with its task and number."""
        for task, ended in self._endings.eventful.items():
            yield from ((task, attempt, result) for attempt, result in ended if result.cause)

    def submitted(self, task: int) -> Submitted | None:
        """As it last was, if ever in this run."""
        if intent := self.intents.get(self._arrays[task]):
            element = next(n for n, group in enumerate(intent.groups) if task in group)
            for header, entry in entries_of(self.store.volume, intent, element):
                if entry.task == task:
                    return Submitted(intent, element, header, entry)
        return None

    def label(self, task: int) -> str:
        """Empty for a task that was never submitted in this run. For many, use `labels`."""
        submitted = self.submitted(task)
        return label_of(submitted.entry) if submitted else ""

    def labels(self, tasks: Container[int]) -> Iterator[tuple[int, str]]:
        """In no order, and once for each time that a task was submitted."""
        return (
            (entry.task, label_of(entry))
            for intent in self.intents.values()
            for element, group in enumerate(intent.groups)
            if any(task in tasks for task in group)
            for _, entry in entries_of(self.store.volume, intent, element)
            if entry.task in tasks
        )

    def _apply(self, entry: journal.Entry) -> None:
        match entry:
            case journal.Claim():
                self.claims.append(entry)
            case journal.Graph():
                self.feeders = entry.feeders
            case journal.Tasks():
                self._know(entry.first)
                self._enlist(entry.process, entry.indices)
            case journal.Intent():
                self._know(1 + max(map(max, entry.groups)))
                self.intents[entry.array] = entry
                queued = TaskState.QUEUED
                for task in chain.from_iterable(entry.groups):
                    self._states[task], self._arrays[task] = queued, entry.array
            case journal.Accepted():
                self.jobs[entry.array] = entry.job
            case journal.Refused() if entry.array in self.intents:
                for group in self.intents[entry.array].groups:
                    self._move(group, entry.array, TaskState.WAITING)
            case journal.Withdrawn() if entry.array in self.intents:
                for element in entry.elements:
                    self._move(
                        self.intents[entry.array].groups[element], entry.array, TaskState.WAITING
                    )
            case journal.Died():
                for number, element in entry.elements:
                    if intent := self.intents.get(number):
                        self._move(intent.groups[element], number, TaskState.WAITING)
            case journal.Attempts():
                success = TaskState.REUSED if entry.reused else TaskState.DONE
                self._know(1 + max((each.task for each in entry.attempts), default=-1))
                for each in entry.attempts:
                    self._ended(each.task, each.attempt, self.outputs.result(entry, each))
                    last = _state_after(each.cause) if each.cause else success
                    self._states[each.task] = TaskState.WAITING if each.next else last
            case journal.Detached():
                self.terms = entry
            case journal.End():
                self.end = entry

    def _catch_up(self, logs: Logs) -> None:
        """Add what the runners have logged and no driver has journalled yet."""
        started: dict[int, tuple[int, log.Writer]] = {}
        for writer, record, output in logs.read_to_end():
            intent = self.intents.get(writer.array)
            if not intent or writer.element >= len(intent.groups):
                continue
            if getattr(record, "task", 0) >= len(self):  # the journal is damaged
                continue
            group = intent.groups[writer.element]
            if isinstance(record, log.TaskStart):
                if self._move([record.task], writer.array, TaskState.RUNNING):
                    started[record.task] = record.attempt, writer
            elif isinstance(record, log.HandBack):
                self._move(group[record.kept :], writer.array, TaskState.WAITING)
            elif isinstance(record, log.ElementEnd):
                self._move(group, writer.array, TaskState.WAITING)
            elif isinstance(record, log.TaskEnd):
                if started.get(record.task) == (record.attempt, writer):
                    del started[record.task]
                cause = record.cause if output != NO_OUTPUT else Cause.LOST
                state = _state_after(cause)
                if (
                    state is TaskState.FAILED
                    and self.terms
                    and record.attempt <= self.terms.retries
                ):
                    state = TaskState.RUNNING  # again, in place
                if self._move([record.task], writer.array, state):
                    result = Result(cause, record.exit_code, record.seconds, record.message, output)
                    self._ended(record.task, record.attempt, result)
        for task, (attempt, writer) in started.items():
            output = logs.partial_output(writer.array, writer.element).outputs.get(task, NO_OUTPUT)
            self._unended[task] = attempt, Result(None, output=output)

    def _ended(self, task: int, attempt: int, result: Result) -> None:
        self._endings.add(task, attempt, result)
        if self._unended:
            self._unended.pop(task, None)

    def _move(self, tasks: list[int], array: int, state: TaskState) -> bool:
        """Those that are still in the hands of this array. True if there were any."""
        under_way = (TaskState.QUEUED, TaskState.RUNNING)
        held = [t for t in tasks if self._arrays[t] == array and self._states[t] in under_way]
        for task in held:
            self._states[task] = state
        return bool(held)

    def _know(self, count: int) -> None:
        """Make up for a damaged entry that told of tasks."""
        if count > len(self):
            self._enlist("unknown", range(len(self), count))

    def _enlist(self, process: str, indices: Sequence[int]) -> None:
        self._processes += [process] * len(indices)
        self._indices.extend(indices)
        self._states += bytes(len(indices))
        self._arrays.extend([0] * len(indices))
        self._endings.extend(len(indices))


def _state_after(cause: Cause | None) -> TaskState:
    if cause is Cause.CANCELLED:
        return TaskState.CANCELLED
    return TaskState.FAILED if cause else TaskState.DONE
