"""Runs one slot's children within their time, and says how each ended.

Wherever it has to wait it yields the time by which it wants to be resumed; the element resumes it
then, or sooner if anything happens.
"""

from __future__ import annotations

import math
import os
import signal
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from ..formats.causes import Cause
from ..formats.manifest import Header, Kind
from .children import Child, Children, Sink
from .memory_kills import MemoryKills

if TYPE_CHECKING:
    from .container import Container

KILL_DELAY_SECONDS = 5.0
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


class Launcher:
    def __init__(
        self,
        header: Header,
        bash: str,
        environment: dict[bytes, bytes],
        children: Children,
        container: Container | None,
    ) -> None:
        self.environment = environment
        self.container = container
        self.deadline = math.inf
        self._header = header
        strictness = b"-euo" if header.kind is Kind.SCRIPT else b"-o"
        self._bash = [os.fsencode(bash), strictness, b"pipefail"]
        self._children = children
        self._memory_kills = MemoryKills()
        self._known_memory_kills = self._memory_kills.count()

    def shell(
        self,
        script: bytes,
        folder: str,
        sink: Sink,
        stdin: int | None = None,
        mounts: Sequence[str] = (),
    ) -> Steps[Ending]:
        """`mounts` has the paths beyond its folder that it must see from a container."""
        if self._header.scratch is not None:
            self.environment[b"PWD"] = os.fsencode(folder)
        if self.container or len(script) > _LONGEST_ARGUMENT:
            return self._shell_with_leftovers(script, folder, sink, stdin, mounts)
        return self._shell([*self._bash, b"-c", script, b"bash"], folder, sink, stdin)

    def program(self, command: Sequence[str], sink: Sink) -> Steps[Ending]:
        """Outside any container, and with no time limit of its own."""
        try:
            child = self._children.spawn(list(map(os.fsencode, command)), self.environment, sink)
        except OSError as error:
            return Ending(Cause.START, 1, f"cannot start {command[0]}: {error.strerror}")
        while child.exit_code is None:
            yield math.inf
        return (yield from self.after_exit(child, in_time=True))

    def within_time(
        self, child: Child, answered: Callable[[], bool] = lambda: False
    ) -> Steps[bool]:
        """Wait for an exit or an answer, and say whether it came in time. If not, end the child."""
        while child.exit_code is None and not answered():
            if time.monotonic() >= self.deadline:
                if self.container:
                    self.container.stop()
                else:
                    child.signal_all(signal.SIGTERM)
                kill_at = time.monotonic() + KILL_DELAY_SECONDS
                while (child.exit_code is None or child.pipes) and time.monotonic() < kill_at:
                    yield kill_at
                child.signal_all(signal.SIGKILL)
                while child.exit_code is None:
                    yield math.inf
                return False
            yield self.deadline
        return True

    def after_exit(self, child: Child, in_time: bool) -> Steps[Ending]:
        give_up = child.exited_at + _BACKGROUND_OUTPUT_SECONDS
        while child.pipes and time.monotonic() < give_up:
            yield give_up
        self._children.close(child)
        code = child.exit_code or 0
        cause, message = Cause.EXIT if code else None, ""
        if not in_time:
            cause = Cause.TIME
            message = f"it ran for its whole limit of {self._header.time_seconds:g} s"
        elif code in _SUSPECT_EXIT_CODES:
            while time.monotonic() < child.exited_at + _SUSPECT_SECONDS:
                yield child.exited_at + _SUSPECT_SECONDS
            known, self._known_memory_kills = self._known_memory_kills, self._memory_kills.count()
            if code in (-signal.SIGKILL, 128 + signal.SIGKILL) and self._known_memory_kills > known:
                cause, message = Cause.MEMORY, "the kernel killed it for lack of memory"
        return Ending(cause, code, message, child.cpu_seconds, child.peak_memory_bytes)

    def _shell(
        self, command: list[bytes], folder: str, sink: Sink, stdin: int | None
    ) -> Steps[Ending]:
        # `env` is for the task, not for its container's engine.
        environment = dict(os.environb) if self.container else self.environment
        try:
            if self._header.scratch is not None:
                os.chdir(folder)
            child = self._children.spawn(command, environment, sink, stdin)
        except (OSError, ValueError) as error:
            return _no_start(error)
        in_time = yield from self.within_time(child)
        if not self.container:
            return (yield from self.after_exit(child, in_time))
        child.exit_code, started = self.container.outcome(child.exit_code or 0)
        ending = yield from self.after_exit(child, in_time)
        if ending.cause is Cause.EXIT and not started:
            return ending._replace(cause=Cause.START, message="its container did not start")
        return ending

    def _shell_with_leftovers(
        self, script: bytes, folder: str, sink: Sink, stdin: int | None, mounts: Sequence[str]
    ) -> Steps[Ending]:
        with ExitStack() as leftovers:
            try:
                command = self._bash + self._arguments(script, leftovers)
                if self.container:
                    leftovers.callback(self.container.stop)
                    command, stdin = self.container.wrap(command, self.environment, folder, mounts)
            except (OSError, ValueError) as error:
                return _no_start(error)
            return (yield from self._shell(command, folder, sink, stdin))

    def _arguments(self, script: bytes, leftovers: ExitStack) -> list[bytes]:
        if len(script) <= _LONGEST_ARGUMENT:
            return [b"-c", script, b"bash"]
        import tempfile

        folder = self.container.folder if self.container else None
        file = leftovers.enter_context(tempfile.NamedTemporaryFile(prefix="swath-", dir=folder))  # noqa: SIM115
        file.write(script)
        file.flush()
        return [os.fsencode(file.name)]


def _no_start(error: Exception) -> Ending:
    return Ending(Cause.START, 1, f"cannot start bash: {error}")
