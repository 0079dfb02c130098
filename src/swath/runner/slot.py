"""A place for one task at a time. An element has `pack` of them.

`Slot.run` tells one task's story from start to end, in the steps that `launcher` describes.
"""

from __future__ import annotations

import math
import os
import signal
import time
from collections.abc import Sequence
from contextlib import closing
from typing import TYPE_CHECKING

from ..formats import log, spec
from ..formats.causes import Cause
from ..formats.manifest import Entry, Header, Kind
from .children import CannotStart, Children, Sink
from .launcher import KILL_DELAY_SECONDS, Ending, Launcher, Steps
from .log_writer import LogWriter, TaskOutput
from .node_store import NodeStore

if TYPE_CHECKING:
    from .folders import Scratch
    from .worker_link import WorkerLink


class Slot:
    def __init__(
        self,
        header: Header,
        launcher: Launcher,
        children: Children,
        writer: LogWriter,
        store: NodeStore,
        scratch: Scratch | None,
    ) -> None:
        self.started_at = math.inf  # of the task that is running
        self.output = TaskOutput(writer, 0)
        self._header = header
        self._runs_calls = header.kind is Kind.CALL
        self._launcher = launcher
        self._environment = launcher.environment
        self._children = children
        self._writer = writer
        self._store = store
        self._scratch = scratch
        self._worker: WorkerLink | None = None

    @property
    def lacks_worker(self) -> bool:
        if self._worker:
            return self._worker.child.exit_code is not None
        return self._runs_calls and not self._launcher.container

    def start_worker(self) -> Steps[None]:
        from .worker_link import WorkerLink

        if self._worker:
            self._worker.close()
            self._children.close(self._worker.child)
        os.chdir(self._header.folder)
        worker = self._worker = WorkerLink(self._children, self._header, self._environment)
        while not worker.reply and worker.child.exit_code is None:
            yield math.inf
        self._children.drain(worker.child)
        if not worker.reply:
            raise CannotStart(f"{worker.python} could not load the function, as shown above")

    def run(self, entry: Entry) -> Steps[bool]:
        """True if the task succeeded."""
        self.started_at = time.monotonic()
        self._start_the_clock()
        self.output = output = TaskOutput(self._writer, entry.task)
        self._environment[b"SWATH_INDEX"] = b"%d" % entry.source_index
        self._environment[b"SWATH_ATTEMPT"] = b"%d" % entry.attempt
        # Written before the task starts, so that one which kills its element can be told.
        self._writer.add(log.TaskStart(entry.task, entry.attempt, time.time()))
        self._writer.flush()
        task = spec.decode(entry.spec)
        if task.piped:
            ending = yield from self._run_piped(task)
        elif self._scratch:
            ending = yield from self._run_in_scratch(entry.task, task, self._scratch)
        else:
            ending = yield from self._run_and_check(task, self._header.folder, output.write)
        self._writer.add(
            log.TaskEnd(
                entry.task,
                entry.attempt,
                ending.cause,
                ending.exit_code,
                time.monotonic() - self.started_at,
                ending.cpu_seconds,
                ending.peak_memory_bytes,
                output.chunks,
                ending.message,
                output.take_tails(),
            )
        )
        self.started_at = math.inf
        return not ending.cause

    def stop_container(self) -> None:
        if self._launcher.container:
            self._launcher.container.stop()

    def close(self) -> Steps[None]:
        """Let the worker end in its own way, which flushes files that calls left open."""
        if self._worker:
            self._worker.close()
            give_up = time.monotonic() + KILL_DELAY_SECONDS
            while self._worker.child.exit_code is None and time.monotonic() < give_up:
                yield give_up
            if self._worker.child.exit_code is None:
                self._worker.child.signal_all(signal.SIGKILL)

    def _start_the_clock(self) -> None:
        self._launcher.deadline = time.monotonic() + (self._header.time_seconds or math.inf)

    def _run_in_scratch(self, number: int, task: spec.Spec, scratch: Scratch) -> Steps[Ending]:
        from . import staging
        from .folders import OutputError

        try:
            try:
                folder = scratch.prepare(number, task.inputs)
                os.chdir(folder)
            except OSError as error:
                return Ending(Cause.START, 1, f"cannot set up the task's folder: {error}")
            ending = yield from staging.stage_in(task.stage_in, folder, self._launcher, self._aside)
            if ending.cause:
                return ending
            self._start_the_clock()
            ending = yield from self._run_and_check(task, folder, self.output.write)
            if ending.cause:
                return ending
            copy = yield from staging.stage_out(task.stage_out, folder, self._launcher, self._aside)
            if copy.cause:
                return ending._replace(cause=copy.cause, message=copy.message)
            if not task.outputs:
                return ending
            try:
                files = scratch.collect(number, task.inputs, task.outputs)
            except OutputError as error:
                return ending._replace(cause=Cause.OUTPUT, message=str(error))
            except OSError as error:
                message = f"cannot keep an output: {error}"
                return ending._replace(cause=Cause.OUTPUT, message=message)
            self.output.write(log.Stream.FILES, files)
            return ending
        finally:
            scratch.remove(number, reusable=not (task.outputs or task.stage_out))

    def _run_piped(self, task: spec.Spec) -> Steps[Ending]:
        from . import piping

        data, folder = piping.pieces(self._store, task.inputs), self._header.folder
        if not (task.check or self._launcher.container):
            with closing(piping.Feeder(data)) as feeder:
                ending = yield from self._launcher.shell(
                    task.body, folder, self.output.write, feeder.stdin
                )
            error = feeder.error
            return Ending(Cause.START, 1, f"cannot read its input: {error}") if error else ending
        try:
            part = piping.PartFiles(data, self.output.write)
        except OSError as error:
            return Ending(Cause.START, 1, f"cannot copy its input to this node: {error}")
        with closing(part):
            self._environment.update(part.variables)
            task = task._replace(
                body=b'exec <"$SWATH_IN"; ' + task.body, inputs=(), mounts=[part.input]
            )
            ending = yield from self._run_and_check(task, folder, part.write)
        if part.error:
            return ending._replace(cause=Cause.OUTPUT, message=f"cannot keep output: {part.error}")
        return ending

    def _run_and_check(self, task: spec.Spec, folder: str, sink: Sink) -> Steps[Ending]:
        mounts: Sequence[str] = ()
        if self._launcher.container:
            paths = (*task.mounts, *(item.name for item in task.inputs))
            mounts = [os.path.join(folder, path) for path in paths]
        if self._runs_calls:
            ending = yield from self._call(task.body, folder, mounts)
        else:
            ending = yield from self._launcher.shell(task.body, folder, sink, None, mounts)
        if ending.cause or not task.check:
            return ending
        check = yield from self._launcher.shell(task.check, folder, self._aside, None, mounts)
        if check.cause is Cause.EXIT:
            check = check._replace(cause=Cause.CHECK)
        return ending._replace(cause=check.cause, exit_code=check.exit_code, message=check.message)

    def _aside(self, _pipe: int, data: bytes) -> None:
        """What a check or a copy prints is never part of the task's result."""
        self.output.write(log.Stream.STDERR, data)

    def _call(self, body: bytes, folder: str, mounts: Sequence[str]) -> Steps[Ending]:
        index, attempt = self._environment[b"SWATH_INDEX"], self._environment[b"SWATH_ATTEMPT"]
        request, launcher = [os.fsencode(folder), index, attempt, body], self._launcher
        if launcher.container:
            from .contained_call import read_reply, write_call

            script = write_call(launcher.container.folder, self._header, request)
            mounts = [*mounts, *(f"{path}/module" for path in self._header.python_path)]
            ending = yield from launcher.shell(script, folder, self.output.write, None, mounts)
            return read_reply(launcher.container.folder, ending, self.output.write)
        worker = self._worker
        assert worker
        worker.send(request, self.output.write)
        in_time = yield from launcher.within_time(worker.child, worker.has_replied)
        self._children.drain(worker.child)
        reply = worker.reply
        if in_time and reply:
            cause, code = (None, 0) if reply.succeeded else (Cause.EXIT, 1)
            ending = Ending(cause, code, reply.message, reply.cpu_seconds, reply.peak_memory_bytes)
        else:
            ending = yield from launcher.after_exit(worker.child, in_time)
            if ending.cause in (None, Cause.EXIT):
                ending = ending._replace(cause=Cause.EXIT, message="the call ended its interpreter")
        worker.detach()
        return ending
