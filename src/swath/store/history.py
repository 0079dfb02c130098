"""What has happened in a run, from its files alone: no scheduler is asked, nothing unpickled."""

import io
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

from swath.formats import log, spec
from swath.formats.causes import Cause
from swath.formats.manifest import ManifestError, Slice
from swath.model.errors import SwathError
from swath.model.tasks import NO_OUTPUT, Result
from swath.store import claims, journal
from swath.store.logs import Logs
from swath.store.outputs import Outputs
from swath.store.store import RunName, Store
from swath.store.volume import Volume


class TaskState(IntEnum):
    WAITING = 0
    QUEUED = 1
    RUNNING = 2
    DONE = 3
    REUSED = 4
    FAILED = 5
    CANCELLED = 6


class TaskRow(NamedTuple):
    task: int
    process: str
    source_index: int
    state: TaskState
    attempt: int
    result: Result | None  # of the latest attempt that has ended


def latest_run(store: Store) -> RunName:
    def claimed_at(run: RunName) -> float:
        numbers = store.journals(run)
        claim = journal.read_claim(store.volume, run.journal(numbers[-1])) if numbers else None
        return claim.time if claim else 0.0

    newest_of_each_stem = {run.stem: run for run in store.runs()}
    if not newest_of_each_stem:
        raise SwathError(
            f"there are no runs in {store.volume.locate('')}. "
            "Change to the folder where the run began, or give --store."
        )
    return max(newest_of_each_stem.values(), key=claimed_at)


class History:
    def __init__(
        self, store: Store, run: RunName, time: float, later: Iterable[journal.Entry] = ()
    ) -> None:
        """`later` has verdicts on a detached run that are in no journal yet."""
        self.run = run
        self.outputs = Outputs(store.volume)
        self.glance = claims.glance(store, run, time, claims.this_host())
        self.claims: list[journal.Claim] = []
        self.end: journal.End | None = None
        self.terms: journal.Detached | None = None
        self.jobs: dict[int, str] = {}
        self._volume = store.volume
        self._intents: dict[int, journal.Intent] = {}
        self._processes: list[str] = []  # by task, as are the rest
        self._indices = array("Q")
        self._states = bytearray()
        self._arrays = array("I")  # the latest that it was in
        self._attempts: dict[int, tuple[int, Result]] = {}
        for number in store.journals(run):
            for entry, _ in journal.read(store.volume, run.journal(number)):
                self._apply(entry)
        if self.claims and not self.end:
            self._catch_up(Logs(store.volume, run, self.claims[0].salt, self.outputs))
            for entry in later:
                self._apply(entry)
        if self.end:
            self._states = bytearray(
                s if s >= TaskState.DONE else TaskState.CANCELLED for s in self._states
            )

    def counts(self) -> dict[str, Counter[TaskState]]:
        by_process: dict[str, Counter[TaskState]] = {}
        for (process, state), count in Counter(
            zip(self._processes, self._states, strict=True)
        ).items():
            by_process.setdefault(process, Counter())[TaskState(state)] = count
        return by_process

    def tasks(self) -> Iterator[TaskRow]:
        for task, state in enumerate(self._states):
            attempt, result = self._attempts.get(task, (0, None))
            yield TaskRow(
                task, self._processes[task], self._indices[task], TaskState(state), attempt, result
            )

    def label(self, task: int) -> str:
        """Empty for a task that was never submitted in this run."""
        intent = self._intents.get(self._arrays[task])
        if not intent:
            return ""
        element = next(n for n, group in enumerate(intent.groups) if task in group)
        try:
            file = io.BufferedReader(_VolumeFile(self._volume, intent.manifest))
            group = Slice(file, intent.offset, element)
            while (entry := group.next_entry()).task != task:
                pass
        except ManifestError:
            return ""
        return spec.decode(entry.spec).label.decode(errors="backslashreplace")

    def _apply(self, entry: journal.Entry) -> None:
        match entry:
            case journal.Claim():
                self.claims.append(entry)
            case journal.Tasks():
                self._know(entry.first)
                self._processes += [entry.process] * len(entry.indices)
                self._indices.extend(entry.indices)
                self._states += bytes(len(entry.indices))
                self._arrays.extend([0] * len(entry.indices))
            case journal.Intent():
                self._know(1 + max(map(max, entry.groups)))
                self._intents[entry.array] = entry
                for group in entry.groups:
                    for task in group:
                        self._states[task], self._arrays[task] = TaskState.QUEUED, entry.array
            case journal.Accepted():
                self.jobs[entry.array] = entry.job
            case journal.Refused() if entry.array in self._intents:
                for group in self._intents[entry.array].groups:
                    self._move(group, entry.array, TaskState.WAITING)
            case journal.Withdrawn() if entry.array in self._intents:
                for element in entry.elements:
                    self._move(
                        self._intents[entry.array].groups[element], entry.array, TaskState.WAITING
                    )
            case journal.Died():
                for number, element in entry.elements:
                    if intent := self._intents.get(number):
                        self._move(intent.groups[element], number, TaskState.WAITING)
            case journal.Attempts():
                success = TaskState.REUSED if entry.reused else TaskState.DONE
                for each in entry.attempts:
                    self._know(each.task + 1)
                    self._attempts[each.task] = each.attempt, self.outputs.result(entry, each)
                    last = _state_after(each.cause) if each.cause else success
                    self._states[each.task] = TaskState.WAITING if each.next else last
            case journal.Detached():
                self.terms = entry
            case journal.End():
                self.end = entry

    def _catch_up(self, logs: Logs) -> None:
        """Add what the runners have logged and no driver has journalled yet."""
        for writer, record, output in logs.read_to_end():
            if not (intent := self._intents.get(writer.array)):
                continue
            group = intent.groups[writer.element]
            if isinstance(record, log.TaskStart):
                self._move([record.task], writer.array, TaskState.RUNNING)
            elif isinstance(record, log.HandBack):
                self._move(group[record.kept :], writer.array, TaskState.WAITING)
            elif isinstance(record, log.ElementEnd):
                self._move(group, writer.array, TaskState.WAITING)
            elif isinstance(record, log.TaskEnd):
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
                    self._attempts[record.task] = record.attempt, result

    def _move(self, tasks: list[int], array: int, state: TaskState) -> bool:
        """Those that are still in the hands of this array. True if there were any."""
        under_way = (TaskState.QUEUED, TaskState.RUNNING)
        held = [t for t in tasks if self._arrays[t] == array and self._states[t] in under_way]
        for task in held:
            self._states[task] = state
        return bool(held)

    def _know(self, count: int) -> None:
        """Make up for a damaged entry that told of tasks."""
        for task in range(len(self._states), count):
            self._processes.append("unknown")
            self._indices.append(task)
            self._states.append(TaskState.WAITING)
            self._arrays.append(0)


def _state_after(cause: Cause | None) -> TaskState:
    if cause is Cause.CANCELLED:
        return TaskState.CANCELLED
    return TaskState.FAILED if cause else TaskState.DONE


class _VolumeFile(io.RawIOBase):
    def __init__(self, volume: Volume, path: str) -> None:
        self._volume = volume
        self._path = path
        self._offset = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._offset = offset + (self._offset if whence == io.SEEK_CUR else 0)
        return self._offset

    def readinto(self, buffer: "memoryview") -> int:  # type: ignore[override]
        data = self._volume.read(self._path, self._offset, len(buffer))
        buffer[: len(data)] = data
        self._offset += len(data)
        return len(data)
