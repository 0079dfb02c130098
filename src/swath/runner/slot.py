"""A slot runs one task at a time, and logs its start, output and end."""

from __future__ import annotations

import math
import os
import select
import time
from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING

from ..formats import log, spec
from ..formats.causes import Cause
from ..formats.manifest import Entry, Header, Kind
from . import clock
from .children import Sink, to_own_stderr
from .endings import CannotStart, Ending, OutputError, hint_for, why_no_start
from .launcher import Launcher, Steps, header_for
from .log_writer import LogWriter, TaskOutput
from .storage.node_store import NodeStore

if TYPE_CHECKING:
    from .checkpoints.attempt import CheckpointAttempt
    from .storage.failures import FailureKeeper
    from .storage.folders import Scratch
    from .workers.caller import Caller
    from .workers.worker_link import WorkerLink

_STATUS_CAUSES = (Cause.EXIT, Cause.CHECK)
_PLAIN: tuple[object, ...] = {}, None, None
_QUICK_SECONDS = 0.005
_QUICK_BEFORE_SERIES = 16
_SERIES_SECONDS = 0.05  # the longest that a call's records wait
_NOT_ITS_OWN = (Cause.LOST, Cause.START, Cause.CANCELLED)


class Slot:
    """A slot runs one task at a time, and an element has `pack` of them.

    Its methods that wait are generators, as `launcher` describes, so that all slots share a thread.
    """

    def __init__(
        self,
        header: Header,
        new_launcher: Callable[[Header], Launcher],
        writer: LogWriter,
        store: NodeStore,
        scratch: Scratch | None,
    ) -> None:
        self.started_at = math.inf  # of the task that is running
        self.output = TaskOutput(writer, 0)
        self.goes_on = False  # the latest attempt ran out of time, and had changed its checkpoint
        self.superseded = False  # a newer execution took its checkpoint
        self._checkpoint: CheckpointAttempt | None = None  # while an attempt has one
        self._ends_at = math.inf  # when that attempt must end for its element's sake
        self._entry = Entry(0, 0, 0, b"")
        self._header = header
        self._time_seconds = header.time_seconds or math.inf
        self._new_launcher = new_launcher
        self._writer = writer
        self._store = store
        self._scratch = scratch
        self._keeper: FailureKeeper | None = None
        self.caller: Caller | None = None
        self._own: tuple[object, ...] = _PLAIN  # what it is set up for: see `_set_up_for`
        self._quick_calls = 0  # in a row, up to now
        self._series: tuple[WorkerLink, list[Entry]] | None = None
        self._is_under_way = False  # the task that `run` gets next has begun in a series
        self._names_memory = any("SWATH_MEMORY_MB" in value for value in header.env.values())
        self._set_up(header)

    @property
    def task(self) -> int:
        """Return the number of the task that is running, or that ran last."""
        return self._entry.task

    def run(self, entry: Entry, most_seconds: float = math.inf) -> Steps[bool]:
        """Run the task, log it, and say whether it succeeded."""
        if not self._is_under_way:
            self._begin(entry)
        task, output = spec.decode(entry.spec), self.output
        try:
            memory_mb = None
            if task.requests and self._names_memory:
                memory_mb = task.request_at(entry.attempt)[0]
            if (own := (task.env, task.container, memory_mb)) != self._own:
                yield from self._set_up_for(task, own)
            if task.requests:
                self._take_request(*task.request_at(entry.attempt))
            if task.checkpoint:
                task = yield from self._open_checkpoint(task, task.checkpoint, most_seconds)
            launcher = self.launcher
            launcher.start_clock(self._time_seconds, task.warning)
            if not self.caller or task.check or launcher.container:  # a worker sets its own
                launcher.environment[b"SWATH_INDEX"] = b"%d" % entry.source_index
                launcher.environment[b"SWATH_ATTEMPT"] = b"%d" % entry.attempt
            if self.caller:
                task = self.caller.take_values(task)
            if task.piped:
                ending = yield from self._run_piped(task)
            elif self._scratch:
                ending = yield from self._run_in_scratch(entry.task, task, self._scratch)
            else:
                ending = yield from self._run_and_check(task, self._header.folder, output.write)
        except CannotStart as error:
            ending = Ending(Cause.START, 1, str(error))
        if ending.cause in _STATUS_CAUSES and not (ending.message or self.caller):
            ending = ending._replace(message=hint_for(task, ending.exit_code, output.latest_error))
        if self._checkpoint:
            ending = yield from self._end_with_checkpoint(self._checkpoint, ending)
            if self.superseded and self._header.chain:  # the newer execution's word counts
                self.started_at = math.inf
                return False
        seconds, self._is_under_way = clock.worked() - self.started_at, False
        is_quick = self.caller and not (ending.cause or output.has_printed)
        self._quick_calls = self._quick_calls + 1 if is_quick and seconds < _QUICK_SECONDS else 0
        self._writer.add(
            log.TaskEnd(
                entry.task,
                entry.attempt,
                ending.cause,
                ending.exit_code,
                seconds,
                ending.cpu_seconds,
                max(ending.peak_memory_bytes, self.launcher.peak_memory.bytes),
                output.chunks,
                ending.message,
                output.take_tails(),
            )
        )
        self.started_at = math.inf
        if self._header.chain and not ending.cause:
            self._writer.flush()
            self._store.add_receipt(entry.source_index)
        if self._checkpoint:
            self._writer.sync()
            yield from self._checkpoint.remove()
            self._checkpoint = None
        return not ending.cause

    def room_in_series(self) -> int:
        """Return how many plain calls may go to the worker at once: more as they prove quick."""
        if self._quick_calls < _QUICK_BEFORE_SERIES or self._own != _PLAIN:
            return 0
        is_ready = self.caller and self.caller.worker_for_series and self._time_seconds >= 1
        return self._quick_calls if is_ready else 0

    def run_series(self, entries: list[Entry]) -> Steps[tuple[int, bool]]:
        """Return how many of these calls have succeeded, and whether `run` is to await the next."""
        assert self.caller
        worker, scratch, quick_before = (
            self.caller.worker_for_series,
            self._scratch,
            self._quick_calls,
        )
        assert worker
        try:
            folder = scratch.prepare(entries[0].task, ()) if scratch else self._header.folder
        except CannotStart:
            self._quick_calls = 0
            return 0, False
        self._series = worker, entries
        waking, give_up = worker.begin_series(entries, folder), clock.now() + _SERIES_SECONDS
        while worker.child.exit_code is None and clock.now() < give_up:
            yield give_up
            if worker.child.exit_code is None and select.select([waking], [], [], 0)[0]:
                break
        count = self.end_series()
        self._quick_calls = quick_before + count if count == len(entries) - 1 else count
        if not self._is_under_way:
            self._quick_calls = 0
            yield from self.launcher.end(worker.child)
        return count, self._is_under_way

    def end_series(self) -> int:
        """Log a series' calls, if there is one under way. Its last is then the running task."""
        if not self._series:
            return 0
        (worker, entries), self._series = self._series, None
        successes, self._is_under_way = worker.end_series(entries)
        self._writer.add_successes(successes)
        if self._scratch:
            self._scratch.pass_on(entries[0].task, entries[len(successes)].task)
        if self._is_under_way:
            self._begin(entries[len(successes)])
        worker.go_on_with(self.output.write if self._is_under_way else to_own_stderr)
        return len(successes)

    def tend(self, *, stopping: bool = False) -> None:
        """Act on what has become known of the running task's checkpoint."""
        if checkpoint := self._checkpoint:
            if stopping:
                checkpoint.hurry()
            if checkpoint.take_news():
                self._writer.add(log.Pulse(time.time(), (self._entry.task,)))
                self._writer.sync()
            # A stall holds up the task's clock, but not its element's.
            if checkpoint.superseded or (checkpoint.saved and time.monotonic() > self._ends_at):
                self.launcher.deadline = 0

    def abandon(self) -> None:
        """Keep the checkpoint of a task that was ended with its element."""
        if self._checkpoint:
            self._checkpoint.abandon()
            self.tend()

    def log_loss(self, message: str) -> None:
        """Log the running task, if any, as lost. It has been ended with its element."""
        if self.started_at < math.inf:
            task, attempt, output = self._entry.task, self._entry.attempt, self.output
            figures = 0, clock.worked() - self.started_at, 0, 0, output.chunks
            self._writer.add(
                log.TaskEnd(task, attempt, Cause.LOST, *figures, message, output.take_tails())
            )

    def close(self) -> Steps[None]:
        if self.caller:
            yield from self.caller.close()

    def _begin(self, entry: Entry) -> None:
        self.started_at = clock.worked()
        self.output = TaskOutput(self._writer, entry.task)
        self._entry = entry
        self.launcher.peak_memory.bytes = 0
        # Written before the task starts, so that one which kills its element can be told.
        self._writer.add(log.TaskStart(entry.task, entry.attempt, time.time()))
        self._writer.flush()

    def _set_up(self, header: Header) -> None:
        self.launcher = self._new_launcher(header)
        if header.kind is Kind.CALL:
            from .workers.caller import Caller

            self.caller = Caller(self.launcher, self._store)

    def _take_request(self, memory_mb: int | None, time_seconds: float | None) -> None:
        """Show a task the memory that it asked for, and hold it to its own time."""
        self.launcher.memory_mb, self.launcher.time_seconds = memory_mb, time_seconds
        self.launcher.environment[b"SWATH_MEMORY_MB"] = b"%d" % (memory_mb or 0)
        self._time_seconds = time_seconds or math.inf

    def _set_up_for(self, task: spec.Spec, own: tuple[object, ...]) -> Steps[None]:
        """Change to the task's `env`, `container`, and memory if `env` names that, until others."""
        try:
            yield from self.close()
            os.chdir(self._header.folder)
            self._set_up(header_for(task, self._header, self._entry.attempt))
            if self.caller and self.caller.lacks_worker():
                yield from self.caller.start_worker(self._to_stderr)
            self._own = own
        except (CannotStart, OSError, ValueError) as error:
            yield from self.close()
            self.caller, self._own = None, ()
            raise CannotStart(str(error)) from None

    def _open_checkpoint(
        self, task: spec.Spec, checkpoint: spec.Checkpoint, most_seconds: float
    ) -> Steps[spec.Spec]:
        from .checkpoints.attempt import CheckpointAttempt

        ends_at = self._ends_at = time.monotonic() + most_seconds
        own = self._header._replace(time_seconds=self.launcher.time_seconds)
        self._checkpoint = CheckpointAttempt(checkpoint, own, self._store)
        yield from self._checkpoint.open()
        self.launcher.environment.update(self._checkpoint.variables)
        if self.caller and not self.launcher.container:  # so that it ends with the attempt
            yield from self.caller.start_worker(self._to_stderr)
        self._time_seconds = min(self.launcher.time_seconds or math.inf, ends_at - time.monotonic())
        return task._replace(mounts=[*task.mounts, *self._checkpoint.mounts])

    def _end_with_checkpoint(self, checkpoint: CheckpointAttempt, ending: Ending) -> Steps[Ending]:
        """Give up the checkpoint, unless it is to be removed once the success is logged."""
        yield from self.close()
        if not checkpoint.can_go(ending):
            yield from checkpoint.close(ending)
            self.tend()
            self._checkpoint = None
        self.superseded = checkpoint.superseded
        self.goes_on = ending.cause is Cause.TIME and checkpoint.saved
        return checkpoint.explained(ending, self._time_seconds)

    def _run_in_scratch(self, number: int, task: spec.Spec, scratch: Scratch) -> Steps[Ending]:
        launcher = self.launcher
        leftovers_seen = launcher.leftovers_seen
        try:
            if self._is_under_way:
                folder = scratch.folder_of(number)
            else:
                folder = scratch.prepare(number, task.inputs, task.outputs)
            if task.stage_in:
                from .storage.staging import stage_in

                yield from stage_in(task, folder, launcher, self._to_stderr)
            launcher.start_clock(self._time_seconds, task.warning)
            ending = yield from self._run_and_check(task, folder, self.output.write)
            if ending.cause:
                return self._keep_files(ending, task, folder)
            if task.inputs:
                scratch.check_inputs(number, task.inputs)
            if task.stage_out:
                from .storage.staging import stage_out

                yield from stage_out(task, folder, launcher, self._to_stderr, self._store)
            if task.outputs:
                try:
                    files = scratch.collect(number, task.inputs, task.outputs)
                except OSError as error:
                    raise OutputError(f"cannot keep an output: {error}") from None
                self.output.write(log.Stream.FILES, files)
            return ending
        except OutputError as error:
            ending = ending._replace(cause=Cause.OUTPUT, message=str(error))
            return self._keep_files(ending, task, folder)
        finally:
            in_use = launcher.leftovers_seen > leftovers_seen
            scratch.remove(number, reusable=not (task.outputs or task.stage_out or in_use))

    def _keep_files(self, failure: Ending, task: spec.Spec, folder: str) -> Ending:
        """Keep what a task left in its folder, unless it is likely to run again."""
        goes_on = task.checkpoint and failure.cause is Cause.TIME
        is_last = self._header.failure_claims and self._entry.attempt >= self._header.last_attempt
        if is_last and failure.cause not in _NOT_ITS_OWN and not goes_on:
            from .storage.failures import FailureKeeper

            keeper = self._keeper = self._keeper or FailureKeeper(self._store, self._header)
            record = keeper.keep(task, folder, self._writer.writer.execution, self._entry.task)
            self.output.write(log.Stream.FILES, record)
        return failure

    def _run_piped(self, task: spec.Spec) -> Steps[Ending]:
        from . import piping

        data, folder = piping.pieces(self._store, task.inputs), self._header.folder
        sink = self.output.write
        if not (task.check or self.launcher.container):
            try:
                feeder = piping.Feeder(data)
            except OSError as error:
                raise CannotStart(f"cannot feed it its input: {why_no_start(error)}") from None
            with closing(feeder):
                ending = yield from self.launcher.shell(task, folder, sink, feeder.stdin)
            if feeder.error:
                raise CannotStart(f"cannot read its input: {feeder.error}")
            return ending
        try:
            part = piping.PartFiles(data, sink)
        except OSError as error:
            raise CannotStart(f"cannot copy its input to this node: {error}") from None
        with closing(part):
            self.launcher.environment.update(part.variables)
            body = b'exec <"$SWATH_IN"; ' + task.body
            task = task._replace(body=body, inputs=(), mounts=[*task.mounts, part.input])
            ending = yield from self._run_and_check(task, folder, part.write)
        if part.error:
            return ending._replace(cause=Cause.OUTPUT, message=f"cannot keep output: {part.error}")
        return ending

    def _run_and_check(self, task: spec.Spec, folder: str, sink: Sink) -> Steps[Ending]:
        if self.caller:
            ending = yield from self.caller.call(
                self._entry, task, folder, sink, has_begun=self._is_under_way
            )
        else:
            ending = yield from self.launcher.shell(task, folder, sink)
        if ending.cause or not task.check:
            return ending
        check = yield from self.launcher.shell(task, folder, self._to_stderr, check=True)
        if check.cause is Cause.EXIT:
            check = check._replace(cause=Cause.CHECK)
        return ending._replace(cause=check.cause, exit_code=check.exit_code, message=check.message)

    def _to_stderr(self, _pipe: int, data: bytes) -> None:
        """Take what a check or a copy prints, which is never part of the task's result."""
        self.output.write(log.Stream.STDERR, data)
