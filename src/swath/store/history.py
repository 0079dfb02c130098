"""This module replays a run from its files alone: no scheduler is asked, nothing unpickled."""

import io
from array import array
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from itertools import chain, islice
from typing import BinaryIO, NamedTuple

from msgspec import structs

from swath.buckets.ranged import RangedFile
from swath.formats import spec
from swath.formats.causes import Cause
from swath.formats.manifest import Entry, Header, ManifestError, Slice
from swath.model.errors import SwathError
from swath.model.tasks import NO_OUTPUT, Outcome, Result
from swath.state import entries
from swath.state.run import NEVER_MADE, EndedAttempt, RunState
from swath.state.tasks import OPEN, UNSUCCESSFUL, TaskState
from swath.store import journal, leases, turns
from swath.store.layout import RunName, Store
from swath.store.logs.outputs import OutputReader
from swath.store.logs.reader import Logs
from swath.store.replay import attempts_entry, replay
from swath.store.volumes.volume import Volume


class TaskRow(NamedTuple):
    """A row says where one task stands."""

    task: int
    process: str
    source_index: int
    state: TaskState
    attempt: int
    result: Result | None  # of the latest attempt that has ended

    def outcome(self, label: str = "") -> Outcome:
        """Return the final word on a task that failed or was cancelled."""
        result = self.result
        if not result or (self.state is TaskState.CANCELLED and result.cause != Cause.CANCELLED):
            result = Result(Cause.CANCELLED)
        return Outcome(self.process, self.source_index, result, self.attempt, label=label)


class Submitted(NamedTuple):
    """This is a task as a manifest has it, with the array and element that it was in."""

    intent: entries.Intent
    element: int
    header: Header
    entry: Entry


_LOST_CLAIM = entries.Claim(journal.VERSION, 0, "?", 0, 0, "?", "(its journal is damaged)", "")
_BUFFER_BYTES = 64 * 1024
_VERDICTS_PER_ENTRY = 5000


class Endings:
    """This has every ended attempt. A task that simply succeeded, as most do, takes 20 bytes."""

    def __init__(self) -> None:
        self._attempts, self._seconds, self._outputs = array("I"), array("d"), array("Q")
        self.eventful: dict[int, list[tuple[int, Result]]] = {}  # all attempts of the others

    def add(self, verdicts: Iterable[EndedAttempt], count: int) -> None:
        """Remember more verdicts, of a run that has `count` tasks by now."""
        for column in (self._attempts, self._seconds, self._outputs):
            column.frombytes(bytes((count - len(column)) * column.itemsize))
        for verdict in verdicts:
            task, result = verdict.task, verdict.result
            if verdict.attempt == NEVER_MADE:
                continue
            is_plain = result.exit_code == 0 and not (result.cause or result.message)
            if is_plain and not (self._attempts[task] or task in self.eventful):
                self._attempts[task] = verdict.attempt
                self._seconds[task] = result.seconds
                self._outputs[task] = result.output
            else:
                self.eventful[task] = [*self.of(task), (verdict.attempt, result)]

    def of(self, task: int) -> list[tuple[int, Result]]:
        if task in self.eventful:
            return self.eventful[task]
        if attempt := self._attempts[task]:
            return [(attempt, Result(None, 0, self._seconds[task], "", self._outputs[task]))]
        return []


def latest_run(store: Store) -> RunName:
    newest_of_each_stem = {run.stem: run for run in store.runs()}
    if not newest_of_each_stem:
        raise SwathError(
            f"there are no runs in {store}. "
            "Change to the folder where the run began, or give --store."
        )
    return max(newest_of_each_stem.values(), key=partial(turns.latest_turn, store))


class History:
    """A history is a run's replayed state, with all that a driver forgets once a task has ended."""

    def __init__(self, store: Store, run: RunName, time: float) -> None:
        self.store = store
        self.run = run
        self.outputs = OutputReader(store.volume)
        self.driver_status = leases.driver_status(store, run, time, leases.this_host())
        self.run_state = state = RunState(has_source=False)
        self.claims: list[entries.Claim] = []
        self.feeders: dict[str, list[str]] = {}
        self.is_partial = False  # see `entries.Graph`
        self.intents: dict[int, entries.Intent] = {}
        self.jobs: dict[int, str] = {}
        self.refused: set[int] = set()
        self._tasks = state.tasks
        self._endings = Endings()
        self._verdicts: list[EndedAttempt] = []  # of a detached run, until it is closed
        self._read_to: dict[int, int] = {}  # in each journal
        for entry in replay(store, run, state, self.outputs, read_to=self._read_to):
            self._note(entry)
        if not self.claims and (self.end or len(self)):
            began = min((each.time for each in self.intents.values()), default=time)
            self.claims.append(structs.replace(_LOST_CLAIM, time=began))
        state.has_driver = self.driver_status.looks_live
        self.is_closed = self.end is not None  # in its journals, so that it cannot change
        self.logs = Logs(store.volume, run, (*self.claims, _LOST_CLAIM)[0].salt, self.outputs)
        self._read_logs()

    @property
    def can_read_on(self) -> bool:
        """Say whether its driver lives, and no record was passed over for being ahead of that."""
        state = self.run_state
        is_driven = state.has_driver and not (self.is_closed or state.detached)
        return is_driven and self.logs.highest_array < state.next_array

    def read_on(self, time: float) -> bool:
        """Take in what is new. Unless the same driver lives, return False and be of no use."""
        store, run = self.store, self.run
        self.driver_status = seen = leases.driver_status(store, run, time, leases.this_host())
        is_same = [seen.claim] == self.claims[-1:] and store.journals(run) == list(self._read_to)
        if not (seen.looks_live and is_same):
            return False
        for entry in replay(store, run, self.run_state, self.outputs, read_to=self._read_to):
            self._note(entry)
        self._read_logs()
        return self.end is None

    def _read_logs(self) -> None:
        """Add what no driver has journalled yet."""
        if self.claims and not self.is_closed:
            self.logs.in_bulk = True
            events = self.logs.read_to_end()
            while self.run_state.read(islice(events, _VERDICTS_PER_ENTRY)):
                self.note_verdicts()
            self.logs.in_bulk = False
        self.note_verdicts()

    @property
    def end(self) -> entries.End | None:
        return self.run_state.end

    @property
    def state(self) -> str:
        if self.end:
            return self.end.how
        if self.run_state.detached:
            unstarted = self._tasks.total(TaskState.WAITING, TaskState.QUEUED)
            return "running" if unstarted < len(self) else "queued"
        return "running" if self.driver_status.looks_live else "abandoned"

    @property
    def ignored(self) -> int:
        """Return how many failed with on_error = "ignore". It is known once the run has ended."""
        return min(self.end.ignored, self._tasks.total(TaskState.FAILED)) if self.end else 0

    @property
    def went_well(self) -> bool:
        """Say whether it has finished, and all that did not succeed were ignored."""
        return self.state == "finished" and self._tasks.total(*UNSUCCESSFUL) == self.ignored

    @property
    def is_under_way(self) -> bool:
        """Say whether more can happen. Jobs go on without their driver."""
        if self.state == "abandoned":
            return bool(self._tasks.total(TaskState.QUEUED, TaskState.RUNNING))
        return not self.end

    def note_verdicts(self) -> None:
        """Remember the verdicts that the state has reached since the last call."""
        verdicts = self.run_state.take_ended()
        self.run_state.started.clear()
        self._endings.add(verdicts, len(self))
        if self.run_state.detached:
            self._verdicts += verdicts

    def closing_entries(self) -> list[entries.Entry]:
        """Return the journal that a driver would have written of a detached run that is over."""
        assert self.end
        starts = range(0, len(self._verdicts), _VERDICTS_PER_ENTRY)
        parts = (self._verdicts[start : start + _VERDICTS_PER_ENTRY] for start in starts)
        return [self.claims[0], *(attempts_entry(part, self.outputs) for part in parts), self.end]

    def counts(self) -> dict[str, Counter[TaskState]]:
        return self._tasks.by_process()

    def failed_on(self) -> Counter[str]:
        """Count the failed tasks by the host of their last attempt."""
        return Counter(row.result.host for row in self.tasks(TaskState.FAILED) if row.result)

    def __len__(self) -> int:
        return len(self._tasks)

    def row(self, task: int) -> TaskRow:
        ended = self._endings.of(task)
        attempt, result = ended[-1] if ended else (0, None)
        return TaskRow(task, *self._tasks.name(task), self._tasks.state(task), attempt, result)

    def tasks(self, *states: TaskState) -> Iterator[TaskRow]:
        """Yield the tasks that are in any of these states; by default all."""
        return map(self.row, self._tasks.in_states(states) if states else range(len(self)))

    def attempts(self, task: int) -> list[tuple[int, Result, bool]]:
        """Return a task's attempts in order, each with whether it has ended."""
        attempts = [(attempt, result, True) for attempt, result in self._endings.of(task)]
        unjudged = self.run_state.unjudged.get(task, ()) if self._tasks.state(task) in OPEN else ()
        judged = {result.output for _, result, _ in attempts}
        attempts += (
            (e.attempt, e.result, True) for e, _ in unjudged if e.result.output not in judged
        )
        if (element := self._tasks.holder(task)) and task in element.running:
            outputs = self.logs.partial_output(element.array.number, element.index)
            result = Result(None, output=outputs.get(task, NO_OUTPUT))
            attempts.append((self._tasks.retry_state(task).attempt, result, False))
        return attempts

    def failed_attempts(self) -> Iterator[tuple[int, int, Result]]:
        """Yield each failed attempt's task, number and result."""
        for task, ended in self._endings.eventful.items():
            yield from ((task, attempt, result) for attempt, result in ended if result.cause)

    def submitted(self, task: int) -> Submitted | None:
        """Return a task as it was last submitted, if it ever was in this run."""
        intent = self.intents.get(self._latest_arrays[task])
        for element, group in enumerate(intent.groups if intent else ()):
            if intent and task in group:
                for header, entry in _entries_of(self.store.volume, intent, element):
                    if entry.task == task:
                        return Submitted(intent, element, header, entry)
        return None

    def label(self, task: int) -> str:
        """Return a task's label, or "" if this run never submitted it. For many, use `labels`."""
        submitted = self.submitted(task)
        return _label_of(submitted.entry) if submitted else ""

    def labels(self, tasks: Container[int]) -> Iterator[tuple[int, str]]:
        """Yield these tasks' labels in no order, once for each time that a task was submitted."""
        return ((entry.task, _label_of(entry)) for entry in self.manifest_entries(tasks))

    def manifest_entries(self, tasks: Container[int]) -> Iterator[Entry]:
        return (
            entry
            for intent in self.intents.values()
            for element, group in enumerate(intent.groups)
            if any(task in tasks for task in group)
            for _, entry in _entries_of(self.store.volume, intent, element)
            if entry.task in tasks
        )

    @cached_property
    def _latest_arrays(self) -> "array[int]":
        latest = array("I", [0]) * len(self)
        for number, intent in self.intents.items():
            for task in chain.from_iterable(intent.groups):
                latest[task] = number
        return latest

    def _note(self, entry: entries.Entry) -> None:
        match entry:
            case entries.Claim():
                self.claims.append(entry)
            case entries.Graph():
                self.feeders, self.is_partial = entry.feeders, entry.is_partial
            case entries.Intent():
                self.intents[entry.array] = entry
            case entries.Accepted():
                self.jobs[entry.array] = entry.job
            case entries.Refused():
                self.refused.add(entry.array)
            case entries.Attempts():
                self.note_verdicts()


def _entries_of(
    volume: Volume, intent: entries.Intent, element: int
) -> Iterator[tuple[Header, Entry]]:
    """Yield the entries of one element's group, as far as they are intact."""
    with suppress(ManifestError):
        group = Slice(open_stored(volume, intent.manifest), intent.offset, element)
        for _ in range(group.count):
            yield group.header, group.next_entry()


def _label_of(entry: Entry) -> str:
    return spec.decode_label(entry.spec).decode(errors="backslashreplace")


def open_stored(volume: Volume, path: str) -> BinaryIO:
    raw = RangedFile(partial(volume.read, path), partial(volume.size, path))
    return io.BufferedReader(raw, _BUFFER_BYTES)
