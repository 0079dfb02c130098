"""This is the queue that the look-alikes see. It holds each job until its dependency is met.

It notes each submission and each end in a book in the store, so that a later `swath wrap` knows the
jobs by their ids. The commands' threads and the driver's share it, under one lock.
"""

import json
import os
import re
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, Protocol

from swath.bridges.requests import Requests
from swath.bridges.slurm import job_script
from swath.bridges.slurm.arguments import Refusal
from swath.bridges.slurm.jobs import Awaited, Batch, Element, State, read_dependency, verdict
from swath.bridges.slurm.naming import Naming
from swath.bridges.slurm.submission import Submission, request_of
from swath.bridges.source import Job, JobSource
from swath.formats.causes import Cause
from swath.formats.spec import Item, Spec
from swath.formats.trees import pack_bytes
from swath.model.resources import Resources
from swath.model.tasks import DriverLink, Outcome, ProcessInfo, StoredFiles, make_key

LISTED_SECONDS = 300  # for which squeue knows a job that has ended, as with Slurm's MinJobAge
_MOST_COPIED_BYTES = 64 * 1024  # a larger script is stored once, and not with each element
_SUBMITTED, _ENDED = "submitted", "ended"
_STATES = {
    None: State.COMPLETED,
    Cause.TIME: State.TIMEOUT,
    Cause.MEMORY: State.OUT_OF_MEMORY,
    Cause.LOST: State.NODE_FAIL,
    Cause.CANCELLED: State.CANCELLED,
}
_CAUSES_IN_OUTPUT = {State.TIMEOUT: "TIME LIMIT", State.OUT_OF_MEMORY: "MEMORY LIMIT"}


class Book(Protocol):
    """This keeps the queue's records in the store. See `store.job_book.JobBook`."""

    def new_ids(self, count: int) -> int: ...

    def add(self, records: list[list[Any]]) -> None: ...

    def own(self) -> Iterable[list[Any]]: ...

    def of_earlier_runs(self) -> Iterable[list[Any]]: ...

    def of_run_with(self, job: int) -> Iterable[list[Any]]: ...


class Queue:
    """Callers hold `lock` around all but the methods for the driver."""

    def __init__(
        self, requests: Requests, files: StoredFiles, base: Mapping[str, str], *, on_slurm: bool
    ) -> None:
        """`base` is the environment of `swath wrap`, which the elements will have."""
        self.lock = threading.Condition()
        self.source = JobSource(self)
        self.base = base
        self.batches: dict[int, Batch] = {}
        self.live: dict[int, Batch] = {}
        self.recent: deque[Batch] = deque()  # that have ended
        self.never_started = 0  # jobs whose dependency failed
        self.late_failures = 0  # of jobs that the command left behind
        self.is_over = False
        self._has_command = True
        self._requests = requests
        self._files = files
        self._on_slurm = on_slurm
        self._naming = Naming()
        self._elements: dict[int, Element] = {}
        self._by_name: defaultdict[str, dict[int, Batch]] = defaultdict(dict)  # the live ones
        self._earlier: defaultdict[bytes, deque[Batch]] = defaultdict(deque)  # by what they do
        self._scripts: dict[int, Item] = {}  # of live batches
        self._held = 0
        self._to_review: deque[Element] = deque()
        self._unwritten: list[list[Any]] = []

    def open(self, book: Book, *, resume: bool) -> None:
        """Go on with the jobs of the run's earlier drivers."""
        self._book = book
        earlier = self._load(book.of_earlier_runs(), is_ours=False) if resume else []
        own = self._load(book.own(), is_ours=True)
        for batch, identity in [*earlier, *own]:
            if not batch.unsuccessful and (batch.is_ours or not batch.unended):
                self._earlier[identity].append(batch)
        for batch, _ in own:
            self._naming.add(batch.process, len(batch.elements))
            if batch.unended:
                self._prepare(batch)
                self._enter(batch)
        self._settle()

    # For the commands

    def submit(self, submission: Submission) -> Batch:
        """Queue a job. After `--resume`, an equal one that has not failed stands for it."""
        if self.is_over:
            raise Refusal("Batch job submission failed: the run of swath wrap has ended")
        twins = self._earlier.get(_identity(submission)) if self._earlier else None
        while twins:
            if not (twin := twins.popleft()).unsuccessful:
                return twin
        batch = self.check(submission)
        batch.id = self._book.new_ids(len(batch.elements))
        batch.first_index = self._naming.add(batch.process, len(batch.elements))
        fields = batch.id, batch.process, batch.first_index, batch.submitted_at
        self._book.add([[_SUBMITTED, *fields, submission]])
        self._know(batch)
        self._enter(batch)
        self._settle()
        return batch

    def check(self, submission: Submission) -> Batch:
        """Return a batch that has no id yet, or refuse it."""
        process = self._naming.choose(submission.name, now := time.time())
        batch = _new_batch(0, process, 0, now, submission)
        self._prepare(batch)
        if batch.most_at_once:
            batch.process = self._naming.unused(process)
        return batch

    def cancel(self, jobs: Iterable[Element]) -> None:
        for job in [each for each in jobs if each.unended and each.batch.is_ours]:
            self._cancel(job)
        self._settle()

    def find(self, name: str) -> Batch | Element | None:
        """Look up an id such as 7 or 7_2, also among the jobs of the store's other runs."""
        number, _, index = name.partition("_")
        if not (number.isdecimal() and (index or "0").isdecimal()):
            return None
        if int(number) not in self._elements:
            self._load(self._book.of_run_with(int(number)), is_ours=False)
        batch = self.batches.get(int(number))
        if index:
            return batch and batch.elements.get(int(index))
        return batch or self._elements.get(int(number))

    # For the driver

    def command_has_ended(self) -> None:
        self._has_command = False

    def more_can_come(self) -> bool:
        return self._has_command or bool(self._held)

    def is_done(self) -> bool:
        with self.lock:
            self._write()
            self.is_over |= not (self._has_command or self.live)
            return self.is_over

    def close(self) -> None:
        """Call all that is left cancelled, since the run has ended."""
        with self.lock:
            self.is_over = True
            for job in [job for batch in self.live.values() for job in batch.elements.values()]:
                self.end(job, State.CANCELLED, starts_others=False)
            self._write()

    def start(self, job: Element, host: str) -> None:
        with self.lock:
            if job.unended:
                job.state, job.started_at, job.host = State.RUNNING, time.time(), host
                self._count(job, unstarted=-job.unstarted)
                self._settle()

    def end(
        self, job: Element, state: State, code: int = 0, seconds: float = 0, *, starts_others: bool
    ) -> None:
        with self.lock:
            if job.unended:
                now, batch = time.time(), job.batch
                started_at = now - seconds if seconds else job.started_at
                self._unwritten.append(
                    [_ENDED, job.id, state.name, code, started_at, now, job.host]
                )
                self._held -= job.is_held
                self._note_end(*self._unwritten[-1][1:])
                is_failure = state not in (State.COMPLETED, State.CANCELLED)
                self.late_failures += is_failure and not self._has_command
                if not batch.unended:
                    self._leave(batch)
            if starts_others:
                self._settle()

    def spec_of(self, job: Element) -> Spec:
        with self.lock:
            if not job.unended:
                return Spec(job_script.label_of(job), b"")
            return job_script.spec_of(job, self._scripts[job.batch.id], self.base)

    # Inside

    def _prepare(self, batch: Batch) -> None:
        options = batch.submission.options
        dependency = options.get("dependency", "")
        batch.conditions = read_dependency(dependency, self._awaitable)
        batch.needs_only_one = "?" in dependency
        stem = batch.process.partition("%")[0]
        batch.resources = self._requests.resources(stem, request_of(options, self._on_slurm))

    def _awaitable(self, name: str) -> Awaited | None:
        found = self.find(name)
        batch = found.batch if isinstance(found, Element) else found
        return found if found and batch and (batch.is_ours or not found.unended) else None

    def _load(self, records: Iterable[list[Any]], *, is_ours: bool) -> list[tuple[Batch, bytes]]:
        found = []
        for kind, number, *fields in records:
            if kind == _SUBMITTED and number not in self.batches:
                submission = Submission(*fields[3][: len(Submission._fields)])
                batch = _new_batch(number, fields[0], fields[1], fields[2], submission)
                batch.is_ours = is_ours
                self._know(batch)
                found.append((batch, _identity(submission)))
            elif kind == _ENDED and number in self._elements and self._elements[number].unended:
                self._note_end(number, *fields[:5])
        return found

    def _know(self, batch: Batch) -> None:
        self.batches[batch.id] = batch
        for number, job in enumerate(batch.elements.values(), batch.id):
            job.id, self._elements[number] = number, job

    def _enter(self, batch: Batch) -> None:
        script = os.fsencode(batch.submission.script)
        item = Item(job_script.SCRIPT, packed=pack_bytes(script))
        if len(script) > _MOST_COPIED_BYTES:
            item = self._files.keep(job_script.SCRIPT, make_key(script), [script])
        self._scripts[batch.id] = item
        self.live[batch.id] = self._by_name[batch.submission.name][batch.id] = batch
        self._held += batch.unended
        self._to_review += batch.elements.values()

    def _leave(self, batch: Batch) -> None:
        namesakes = self._by_name[batch.submission.name]
        del self.live[batch.id], namesakes[batch.id], self._scripts[batch.id]
        if not namesakes:
            del self._by_name[batch.submission.name]
        self.recent.append(batch)
        while self.recent[0].ended_at < batch.ended_at - LISTED_SECONDS:
            self.recent.popleft()
        self.lock.notify_all()

    def _note_end(
        self, number: int, state: str, code: int, started_at: float | None, at: float, host: str
    ) -> None:
        job = self._elements[number]
        job.state, job.exit_code, job.host, job.is_held = State[state], code, host, False
        job.started_at, job.ended_at, job.batch.ended_at = started_at, at, at
        self._count(job, -job.unstarted, unended=-1, unsuccessful=job.state is not State.COMPLETED)
        if not (batch := job.batch).unended:
            batch.submission = batch.submission._replace(script="", arguments=(), variables={})
            batch.conditions = ()

    def _count(self, job: Element, unstarted: int, unended: int = 0, unsuccessful: int = 0) -> None:
        """Change a job's counts and its array's, and review what may have waited for that."""
        for each in (job, job.batch):
            each.unstarted += unstarted
            each.unended += unended
            each.unsuccessful += unsuccessful
            is_all_started = unstarted and not each.unstarted
            if is_all_started or not each.unended or (unsuccessful and each.unsuccessful == 1):
                self._to_review += each.waiters
                each.waiters = ()

    def _settle(self) -> None:
        while self._to_review:
            if not (job := self._to_review.popleft()).is_held:
                continue
            if (may_start := self._review(job)) is False:
                self.never_started += 1
                self._cancel(job)
            elif may_start:
                job.is_held, self._held = False, self._held - 1
                self.source.add(self._task(job))
        if self._unwritten:
            self.source.wake()

    def _review(self, job: Element) -> bool | None:
        """Say whether a job may start. If that is open, have it reviewed again at the next news."""
        batch, is_open = job.batch, False
        for position in range(job.met, len(batch.conditions)):
            kind, target = batch.conditions[position]
            if kind == "singleton":
                target = next(iter(self._by_name[batch.submission.name].values()))
            elif kind == "aftercorr" and isinstance(target, Batch) and job.index is not None:
                target = target.elements.get(job.index, target)
            assert target
            holds = target is batch or verdict(kind, target)
            if holds is None:
                target.waiters = target.waiters or []
                assert isinstance(target.waiters, list)
                target.waiters.append(job)
                is_open = True
            if holds is batch.needs_only_one or (holds is None and not batch.needs_only_one):
                return holds
            job.met += not is_open
        return None if is_open else not batch.needs_only_one

    def _cancel(self, job: Element) -> None:
        task = self._task(job)
        if job.is_held:
            self.source.add(task)  # so that the run shows it
        self.source.cancel(task)
        self.end(job, State.CANCELLED, starts_others=False)

    def _task(self, job: Element) -> "_Task":
        return _Task(self, job, self._requests.process(job.batch.process, job.batch.most_at_once))

    def _write(self) -> None:
        records, self._unwritten = self._unwritten, []
        if records:
            self._book.add(records)


class _Task(Job):
    """This is a job as the driver sees it."""

    __slots__ = ("_job", "_process", "_queue")

    def __init__(self, queue: Queue, job: Element, process: ProcessInfo) -> None:
        self._queue, self._job, self._process = queue, job, process

    def place(self) -> tuple[ProcessInfo, int, tuple[Resources, ...]]:
        batch = self._job.batch
        return self._process, batch.first_index + self._job.id - batch.id, batch.resources

    def spec(self) -> Spec:
        return self._queue.spec_of(self._job)

    def started(self, host: str) -> None:
        self._queue.start(self._job, host)

    def may_leave(self) -> bool:
        job = self._job
        with self._queue.lock:
            if job.state is not State.RUNNING:
                return True
            if "no-requeue" in job.batch.submission.options and not self._process.settings.retries:
                self._queue.source.cancel(self)
                self._queue.end(job, State.NODE_FAIL, starts_others=True)
                return False
            job.state = State.PENDING
            return True

    def ended(self, outcome: Outcome, link: DriverLink) -> None:
        job, result = self._job, outcome.result
        state = _STATES.get(result.cause, State.FAILED)
        if why := _CAUSES_IN_OUTPUT.get(state):
            with suppress(OSError, ValueError), open(job_script.path_of(job, "error"), "a") as file:
                file.write(f"swath: error: *** JOB {job.id} CANCELLED DUE TO {why} ***\n")
        code = (result.exit_code or 1) if state is State.FAILED else 0
        self._queue.end(job, state, code, result.seconds, starts_others=True)


def _new_batch(number: int, process: str, first: int, at: float, submission: Submission) -> Batch:
    indices, most_at_once = submission.array()
    count = len(indices) or 1
    batch = Batch(number, process, first, at, submission, unstarted=count, unended=count)
    batch.most_at_once = most_at_once
    members: Iterable[int | None] = indices or [None]
    batch.elements = {index: Element(batch, 0, index) for index in members}
    return batch


def _identity(submission: Submission) -> bytes:
    """Return what is equal for submissions that do the same, though each run has its own PATH."""
    text = json.dumps(submission, sort_keys=True)
    return make_key(re.sub(r"@\d+/bin:", "", text).encode())
