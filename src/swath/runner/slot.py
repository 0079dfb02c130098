"""A place for one task at a time. An element has `pack` of them.

`Slot.run` tells one task's story from start to end. Wherever it has to wait it yields the time by
which it wants to be resumed; the element resumes it then, or sooner if anything happens.
"""

from __future__ import annotations

import math
import os
import signal
import time
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from ..formats import log, spec
from ..formats.causes import Cause
from ..formats.manifest import Entry, Header, Kind
from .children import CannotStart, Child, Children, Sink
from .log_writer import LogWriter, TaskOutput
from .memory_kills import MemoryKills

if TYPE_CHECKING:
    from .folders import Scratch
    from .worker_link import WorkerLink

_KILL_DELAY_SECONDS = 5.0
_BACKGROUND_OUTPUT_SECONDS = 1.0  # how long output is awaited from what a task left running
_LONGEST_ARGUMENT = 100_000  # Linux refuses one of 128 KiB
# A scheduler signals a job's processes one by one. A task that dies first has not failed.
_SCHEDULER_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGKILL, signal.SIGUSR2)
_SUSPECT_EXIT_CODES = {code for number in _SCHEDULER_SIGNALS for code in (-number, 128 + number)}
_SUSPECT_SECONDS = 0.5

_T = TypeVar("_T")
Steps = Generator[float, None, _T]


class Ending(NamedTuple):
    cause: Cause | None
    exit_code: int = 0
    message: str = ""
    cpu_seconds: float = 0.0
    peak_memory_bytes: int = 0


class Slot:
    def __init__(
        self,
        header: Header,
        bash: str,
        environment: dict[bytes, bytes],
        children: Children,
        writer: LogWriter,
        scratch: Scratch | None,
    ) -> None:
        self.started_at = math.inf  # of the task that is running
        self.output = TaskOutput(writer, 0)
        self._header = header
        self._bash = [
            os.fsencode(bash),
            b"-euo" if header.kind is Kind.SCRIPT else b"-o",
            b"pipefail",
        ]
        self._environment = environment
        self._children = children
        self._writer = writer
        self._scratch = scratch
        self._worker: WorkerLink | None = None
        self._deadline = math.inf
        self._memory_kills = MemoryKills()
        self._known_memory_kills = self._memory_kills.count()

    def prepare(self) -> Steps[None]:
        """Have a live worker, if this process needs one."""
        if self._header.kind is not Kind.CALL or (
            self._worker and self._worker.child.exit_code is None
        ):
            return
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
            raise CannotStart(f"{self._header.python} could not load the function, as shown above")

    def run(self, entry: Entry) -> Steps[None]:
        self.started_at = time.monotonic()
        self._deadline = self.started_at + (self._header.time_seconds or math.inf)
        self.output = output = TaskOutput(self._writer, entry.task)
        self._environment[b"SWATH_INDEX"] = b"%d" % entry.source_index
        self._environment[b"SWATH_ATTEMPT"] = b"%d" % entry.attempt
        # Written before the task starts, so that one which kills its element can be told.
        self._writer.add(log.TaskStart(entry.task, entry.attempt, time.time()))
        self._writer.flush()
        task = spec.decode(entry.spec)
        if self._scratch:
            ending = yield from self._run_in_scratch(entry.task, task, self._scratch)
        else:
            ending = yield from self._run_and_check(task, self._header.folder)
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

    def close(self) -> Steps[None]:
        """Let the worker end in its own way, which flushes files that calls left open."""
        if self._worker:
            self._worker.close()
            give_up = time.monotonic() + _KILL_DELAY_SECONDS
            while self._worker.child.exit_code is None and time.monotonic() < give_up:
                yield give_up
            if self._worker.child.exit_code is None:
                self._worker.child.signal_all(signal.SIGKILL)

    def _run_in_scratch(self, number: int, task: spec.Spec, scratch: Scratch) -> Steps[Ending]:
        from .folders import OutputError

        try:
            try:
                folder = scratch.prepare(number, task.inputs)
                os.chdir(folder)
            except OSError as error:
                return Ending(Cause.START, 1, f"cannot set up the task's folder: {error}")
            ending = yield from self._run_and_check(task, folder)
            if ending.cause or not task.outputs:
                return ending
            try:
                files = scratch.collect(number, task.inputs, task.outputs)
            except OutputError as error:
                return ending._replace(cause=Cause.OUTPUT, message=str(error))
            except OSError as error:
                return ending._replace(
                    cause=Cause.OUTPUT, message=f"cannot keep an output: {error}"
                )
            self.output.write(log.Stream.FILES, files)
            return ending
        finally:
            scratch.remove(number)

    def _run_and_check(self, task: spec.Spec, folder: str) -> Steps[Ending]:
        if self._worker:
            ending = yield from self._call(self._worker, task.body, folder)
        else:
            ending = yield from self._shell(task.body, folder, self.output.write)
        if ending.cause or not task.check:
            return ending
        # A check's output is never part of the task's result.
        check = yield from self._shell(
            task.check, folder, lambda _, data: self.output.write(log.Stream.STDERR, data)
        )
        if check.cause is Cause.EXIT:
            check = check._replace(cause=Cause.CHECK)
        return ending._replace(cause=check.cause, exit_code=check.exit_code, message=check.message)

    def _shell(self, script: bytes, folder: str, sink: Sink) -> Steps[Ending]:
        script_file = None
        try:
            try:
                arguments = [b"-c", script, b"bash"]
                if len(script) > _LONGEST_ARGUMENT:
                    import tempfile

                    script_file = tempfile.NamedTemporaryFile(prefix="swath-")  # noqa: SIM115
                    script_file.write(script)
                    script_file.flush()
                    arguments = [os.fsencode(script_file.name)]
                if self._scratch:
                    os.chdir(folder)
                    self._environment[b"PWD"] = os.fsencode(folder)
                child = self._children.spawn(self._bash + arguments, self._environment, sink)
            except (OSError, ValueError) as error:
                return Ending(Cause.START, 1, f"cannot start bash: {error}")
            in_time = yield from self._within_time(child, lambda: False)
            return (yield from self._after_exit(child, in_time))
        finally:
            if script_file:
                script_file.close()

    def _call(self, worker: WorkerLink, body: bytes, folder: str) -> Steps[Ending]:
        index, attempt = self._environment[b"SWATH_INDEX"], self._environment[b"SWATH_ATTEMPT"]
        worker.send([os.fsencode(folder), index, attempt, body], self.output.write)
        in_time = yield from self._within_time(worker.child, lambda: worker.reply is not None)
        self._children.drain(worker.child)
        reply = worker.reply
        if in_time and reply:
            cause, code = (None, 0) if reply.succeeded else (Cause.EXIT, 1)
            ending = Ending(cause, code, reply.message, reply.cpu_seconds, reply.peak_memory_bytes)
        else:
            ending = yield from self._after_exit(worker.child, in_time)
            if ending.cause in (None, Cause.EXIT):
                ending = ending._replace(cause=Cause.EXIT, message="the call ended its interpreter")
        worker.detach()
        return ending

    def _within_time(self, child: Child, answered: Callable[[], bool]) -> Steps[bool]:
        """Wait for an exit or an answer, and say whether it came in time. If not, end the child."""
        while child.exit_code is None and not answered():
            if time.monotonic() >= self._deadline:
                child.signal_all(signal.SIGTERM)
                kill_at = time.monotonic() + _KILL_DELAY_SECONDS
                while (child.exit_code is None or child.pipes) and time.monotonic() < kill_at:
                    yield kill_at
                child.signal_all(signal.SIGKILL)
                while child.exit_code is None:
                    yield math.inf
                return False
            yield self._deadline
        return True

    def _after_exit(self, child: Child, in_time: bool) -> Steps[Ending]:
        give_up = child.exited_at + _BACKGROUND_OUTPUT_SECONDS
        while child.pipes and time.monotonic() < give_up:
            yield give_up
        self._children.close(child)
        code = child.exit_code or 0
        cause, message = Cause.EXIT if code else None, ""
        if not in_time:
            cause, message = (
                Cause.TIME,
                f"it ran for its whole limit of {self._header.time_seconds:g} s",
            )
        elif code in _SUSPECT_EXIT_CODES:
            while time.monotonic() < child.exited_at + _SUSPECT_SECONDS:
                yield child.exited_at + _SUSPECT_SECONDS
            known, self._known_memory_kills = self._known_memory_kills, self._memory_kills.count()
            if code in (-signal.SIGKILL, 128 + signal.SIGKILL) and self._known_memory_kills > known:
                cause, message = Cause.MEMORY, "the kernel killed it for lack of memory"
        return Ending(cause, code, message, child.cpu_seconds, child.peak_memory_bytes)
