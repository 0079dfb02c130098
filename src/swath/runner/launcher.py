"""Runs one slot's children with their variables and within their time, and says how each ended.

A method that has to wait is a generator of `Steps`. It yields the time, on `clock.now`, by which it
wants to be resumed. The element resumes it then or sooner, and several times a second at least.
"""

from __future__ import annotations

import math
import os
import signal
import sys
import time
from collections.abc import Callable, Generator, Mapping
from contextlib import suppress
from functools import partial
from typing import IO, TYPE_CHECKING, TypeVar

from ..formats.causes import Cause
from ..formats.environment import SHARE_VARIABLE, inherited_environment
from ..formats.manifest import Header, Kind
from ..formats.spec import Spec
from . import clock, memory
from .children import SLOT_VARIABLE, Child, Children, Sink, send
from .endings import CannotStart, Ending, why_no_start
from .leftovers import processes
from .signals import numbers

if TYPE_CHECKING:
    from .containers.container import Container
    from .leftovers.writers import Leftovers
    from .programs import Programs


_TIDY_SECONDS = 5.0  # for a container's engine or an `srun` to end what it has started
_BACKGROUND_OUTPUT_SECONDS = 1.0  # how long output is awaited from what a task left running
_LOOK_SECONDS = 0.1  # between looks at processes that are not the runner's children
_FIRST_DIRECT = 20  # the command from which on it pays to ask bash how it starts programs
_LONGEST_ARGUMENT = 100_000  # Linux refuses one of 128 KiB
# A scheduler signals a job's processes one by one. A task that dies first has not failed.
_SCHEDULER_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGKILL, signal.SIGUSR1, signal.SIGUSR2)
_SUSPECT_EXIT_CODES = {code for number in _SCHEDULER_SIGNALS for code in (-number, 128 + number)}
_SUSPECT_SECONDS = 0.5
# Nor has one succeeded that exits from its trap. So a long task's end counts only after a share of
# its time, which is larger if the signal takes a detour to the runner.
_DOUBTED_SHARE, _DOUBTED_SHARE_IF_RELAYED = 0.005, 0.05
_DOUBTED_SECONDS = (0.001, 0.25)

_T = TypeVar("_T")
Steps = Generator[float, None, _T]


class Launcher:
    """Runs scripts for one slot, with one set of variables and in one container, if any."""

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
        self.leftovers_seen = 0  # how often a task has left a process behind
        self.let_go: Callable[[], None] = lambda: None  # has a worker end once its call has
        self.header = header
        self.memory_mb, self.time_seconds = header.memory_mb, header.time_seconds  # the task's
        self.peak_memory = memory.PeakMemory(header.pack)
        self._child: Child | None = None  # the latest that was awaited
        self._cut: Ending | None = None
        self._warn_at = math.inf
        self._tasks_warning: set[int] = set()  # the signal that it has asked for itself, if any
        self._warnings: dict[int, bool] = {}  # yet to be given, each with whether steps know
        self._own_warnings: set[int] = set()  # that it got before its own limit
        strictness = b"-euo" if header.kind is Kind.SCRIPT else b"-o"
        self._bash = [os.fsencode(bash), strictness, b"pipefail"]
        self.children = children
        self._memory_kills = processes.memory_kills()
        is_plain = header.kind is Kind.COMMAND and header.scratch is None and not header.checkpoint
        self._until_direct = (
            _FIRST_DIRECT if is_plain and not (container or children.prefix) else math.inf
        )
        self._programs: Programs | None = None

    def start_clock(self, seconds: float, warning: tuple[str, float] | None = None) -> None:
        """Give the task that starts now this much time, and perhaps a signal before its end."""
        self.deadline, self._cut = clock.now() + seconds, None
        if (signals := self.header.signals) or warning or self._tasks_warning:
            # The scheduler would warn only before the end of the element, which may be much later.
            ahead = warning[1] if warning else (signals and signals.warning_seconds) or -math.inf
            self._warn_at = self.deadline - (ahead if ahead < seconds else seconds / 2)
            self._warnings, self._own_warnings = {}, set()
            self._tasks_warning = numbers(warning[:1] if warning else ())

    def cut_short(self, ending: Ending) -> None:
        """End the task as at its time limit, but with this cause and message."""
        self.deadline, self._cut = -math.inf, ending

    def warn(self, number: int, *, steps_know: bool = False) -> None:
        """Give the running task this signal, as soon as one of its processes handles it."""
        if number not in self._own_warnings:
            self._warnings[number] = steps_know
        self._own_warnings.discard(number)
        self._warn_at = math.inf

    def give_warnings(self) -> bool:
        """Say whether the task has taken all that `warn` gave. A signal kills no process here."""
        if not self._child:
            return False
        family = self._family()
        for number, steps_know in list(self._warnings.items()):
            if takers := processes.first_takers(family, number):
                send(number, [p for p in takers if not (steps_know and processes.is_srun(p))])
                self.children.warnings |= {number} - self._tasks_warning
                del self._warnings[number]
        return not self._warnings

    def shell(
        self, task: Spec, folder: str, sink: Sink, stdin: int | None = None, *, check: bool = False
    ) -> Steps[Ending]:
        """Run the task's script and wait for the writers of its outputs, or else run its check."""
        script, writing = (task.check, None) if check else (task.body, task)
        if self.header.scratch is not None:
            self.environment[b"PWD"] = os.fsencode(folder)
        command, environment = [*self._bash, b"-c", script, b"bash"], self.environment
        file, container = None, self.container
        try:
            try:
                if len(script) > _LONGEST_ARGUMENT:
                    file = self._script_file()
                    file.write(script)
                    file.flush()
                    command = [*self._bash, os.fsencode(file.name)]
                if container:
                    command, stdin = container.wrap(command, environment, folder, task)
                    # `env` is for the task, and not for the engine.
                    slot = environment.get(SLOT_VARIABLE, b"")
                    environment = {**os.environb, SLOT_VARIABLE: slot}
                    self.children.orphans.any_foreign = True  # an engine leaves helpers
                if self.header.scratch is not None:
                    os.chdir(folder)
                # A shell cannot trap a signal that was ignored when it started.
                ignores = not (self.children.ignored and b"USR" in script)
                spawn = partial(self.children.spawn, sink=sink, stdin=stdin, ignores=ignores)
                child = self._start_program(script, spawn) or spawn(command, environment)
                child.is_engine = bool(container)
            except (OSError, ValueError) as error:
                return Ending(Cause.START, 1, f"cannot start bash: {why_no_start(error)}")
            if container:
                return (yield from self._await_container(child, container, writing, folder))
            in_time = yield from self.within_time(child)
            if self.children.left_by(child):
                return (yield from self._await_leftovers(child, in_time, stdin, writing, folder))
            return (yield from self.after_exit(child, in_time))
        finally:
            if container:
                container.stop()
            if file:
                file.close()

    def within_time(
        self, child: Child, answered: Callable[[], bool] = lambda: False
    ) -> Steps[bool]:
        """Wait for an exit or an answer, and say whether it came in time. If not, end the child."""
        self._child, signals = child, self.header.signals
        began = clock.now()
        measure_at = began + memory.PAUSE_SECONDS
        while child.exit_code is None and not answered():
            if (now := clock.now()) >= self.deadline:
                yield from self.end(child)
                return False
            if now >= self._warn_at:
                asked = numbers(signals.asked) - numbers(signals.stops) if signals else set()
                self._own_warnings = self._tasks_warning or asked
                self._warnings, self._warn_at = dict.fromkeys(self._own_warnings, False), math.inf
            if self._warnings:
                self.give_warnings()
            if now >= measure_at:
                measure_at = self.peak_memory.look(self._family)
            if self.container:
                real = time.monotonic()
                yield min(self.deadline, now + self.container.next_look(real) - real)
            else:
                yield self.deadline
        if signals:
            share = _DOUBTED_SHARE_IF_RELAYED if "TERM" in signals.relayed else _DOUBTED_SHARE
            if (doubt := (clock.now() - began) * share) > _DOUBTED_SECONDS[0]:
                yield from self._wait_while(lambda: True, min(doubt, _DOUBTED_SECONDS[1]))
        return True

    def end(self, child: Child) -> Steps[None]:
        """End the child with all that it has started: SIGTERM, and after its grace SIGKILL."""
        children, grace = self.children, self.header.grace_seconds

        def lives() -> object:
            return child.exit_code is None or child.pipes or children.left_by(child, surely=True)

        def sruns() -> list[int]:
            return [each.pid for each in children.family(child) if processes.is_srun(each.pid)]

        self.let_go()
        if container := self.container:
            container.signal(signal.SIGTERM)
            yield from self._wait_while(container.is_busy, grace)
            container.signal(signal.SIGKILL)
            container.stop()
            yield from self._wait_while(lambda: child.exit_code is None, _TIDY_SECONDS)
        else:
            children.signal(child, signal.SIGTERM)
            yield from self._wait_while(lives, grace)
            send(signal.SIGTERM, sruns())  # which makes them kill their steps
            yield from self._wait_while(sruns, _TIDY_SECONDS)
        children.signal(child, signal.SIGKILL)
        while child.exit_code is None:
            yield math.inf

    def await_writers(
        self, child: Child, leftovers: Leftovers, task: Spec, folder: str
    ) -> Steps[Ending]:
        """Wait until the task's outputs can be taken. If they cannot, end all that it left."""
        from .leftovers.task_outputs import TaskOutputs
        from .leftovers.writers import await_writers

        stdout = self.header.keeps_stdout or self.header.kind is Kind.COMMAND
        outputs = TaskOutputs(folder, task, stdout=stdout)
        complaint = yield from await_writers(leftovers, outputs, child, self._is_late)
        if not complaint:
            return Ending(None)
        cause = self._late_ending().cause if self._is_late() else Cause.OUTPUT
        yield from self.end(child)
        return Ending(cause, 0, complaint)

    def after_exit(self, child: Child, in_time: bool, *, awaited: bool = False) -> Steps[Ending]:
        """Return how the child ended. With `awaited`, what it left running has had its time."""
        give_up = child.exited_at + _BACKGROUND_OUTPUT_SECONDS
        while child.pipes and not awaited and clock.now() < give_up:
            yield give_up
        self.children.close(child)
        code = child.exit_code or 0
        cause, message = Cause.EXIT if code else None, ""
        if not in_time:
            cause, _, message, *_ = self._late_ending()
        elif code in _SUSPECT_EXIT_CODES:
            while clock.now() < child.exited_at + _SUSPECT_SECONDS:
                yield child.exited_at + _SUSPECT_SECONDS
            known, self._memory_kills = self._memory_kills, processes.memory_kills()
            if code in (-signal.SIGKILL, 128 + signal.SIGKILL) and self._memory_kills > known:
                cause, message = Cause.MEMORY, "the kernel killed it for lack of memory"
        if (
            cause is Cause.EXIT
            and (number := -code if code < 0 else code - 128) in self.children.warnings
        ):
            cause, message = Cause.LOST, f"the scheduler's warning, signal {number}, ended it"
        return Ending(cause, code, message, child.cpu_seconds, child.peak_memory_bytes)

    def _start_program(self, script: bytes, spawn: Callable[..., Child]) -> Child | None:
        """Start a command without a shell, if it needs none and enough have come to pay."""
        self._until_direct -= 1
        if self._until_direct > 0:
            return None
        if not self._programs:
            from .programs import Programs

            self._programs = Programs(self._bash, self.environment)
        with suppress(OSError, ValueError):  # bash will say why, or run it as a script
            if start := self._programs.start_for(script):
                return spawn(start[1], start[2], path=start[0])
        return None

    def _family(self) -> list[processes.LinuxProcess]:
        assert self._child
        return self.container.members() if self.container else self.children.family(self._child)

    def _is_late(self) -> bool:
        return clock.now() >= self.deadline

    def _late_ending(self) -> Ending:
        words = f"it ran for its whole limit of {self.time_seconds or 0:g} s"
        return self._cut or Ending(Cause.TIME, 0, words)

    def _wait_while(self, is_busy: Callable[[], object], seconds: float) -> Steps[None]:
        give_up = clock.now() + seconds
        while is_busy() and (now := clock.now()) < give_up:
            yield min(give_up, now + _LOOK_SECONDS)

    def _await_leftovers(
        self, child: Child, in_time: bool, stdin: int | None, task: Spec | None, folder: str
    ) -> Steps[Ending]:
        self.leftovers_seen += 1
        failure, awaited = Ending(None), False
        if task and in_time and not child.exit_code:
            from .leftovers.writers import Leftovers

            source = "" if stdin is None else processes.pipe_name(stdin)
            streams, awaited = [source, *child.stream_names()], True
            leftovers = Leftovers(lambda: self.children.left_by(child), streams, os.getsid(0))
            failure = yield from self.await_writers(child, leftovers, task, folder)
        self.children.orphans.disown(child)
        ending = yield from self.after_exit(child, in_time, awaited=awaited)
        return failure if failure.cause else ending

    def _await_container(
        self, child: Child, container: Container, task: Spec | None, folder: str
    ) -> Steps[Ending]:
        in_time = yield from self.within_time(child, container.has_status)
        failure, awaited = Ending(None), False
        if task and in_time and not container.outcome(1)[0] and (left := container.leftovers()):
            failure, awaited = (yield from self.await_writers(child, left, task, folder)), True
            self.leftovers_seen += 1
        container.stop()
        in_time = (yield from self.within_time(child)) and in_time
        if self.children.left_by(child):
            self.children.orphans.disown(child)
        child.exit_code, started = container.outcome(child.exit_code or 0)
        ending = yield from self.after_exit(child, in_time, awaited=awaited)
        if ending.cause is Cause.EXIT and not started:
            return ending._replace(cause=Cause.START, message="its container did not start")
        return failure if failure.cause else ending

    def _script_file(self) -> IO[bytes]:
        import tempfile

        folder = self.container.own_folder() if self.container else temporary_folder()
        return tempfile.NamedTemporaryFile(prefix="swath-", dir=folder)


def temporary_folder() -> str:
    """Return the node's temporary folder, which is made again if a cleaner has removed it."""
    import tempfile

    os.makedirs(tempfile.gettempdir(), 0o700, exist_ok=True)
    return tempfile.gettempdir()


def header_for(task: Spec, header: Header, attempt: int) -> Header:
    """Return the header that the task would have if its process had all that is its own."""
    from ..formats.env_values import merge

    if task.requests:
        memory_mb, time_seconds = task.request_at(attempt)
        header = header._replace(memory_mb=memory_mb, time_seconds=time_seconds)
    if task.container:  # the image brings its own Python and packages
        own = (p for p in header.python_path if not p.startswith(f"{sys.base_prefix}/"))
        python_path = [path for path in own if "site-packages" not in path]
        header = header._replace(container=task.container, python_path=python_path)
    return header._replace(env=merge(header.env, task.env))


def task_environment(header: Header, slot: int, bash: str = "bash") -> dict[bytes, bytes]:
    environment = inherited_environment()
    if header.gpus and (header.pack > 1 or header.whole_node):
        from .gpus import Devices

        devices, end = Devices(environment), (slot + 1) * header.gpus
        if len(devices.names) >= end:
            environment.update(devices.variables(range(end - header.gpus, end)))
    numbers = environment.pop(SHARE_VARIABLE, "").partition(" ")[0]
    ours = {
        "SWATH_SLOT": numbers.split(",")[slot] if numbers else str(slot + 1),
        "PWD": header.folder,
        "SWATH_CPUS": str(header.cpus),
        "SWATH_MEMORY_MB": str(header.memory_mb or 0),
        "SWATH_GPUS": str(header.gpus),
    }
    given = _filled_in(header, {**environment, **ours}, bash) if header.env else {}
    environment.update(given, **ours)
    return {os.fsencode(name): os.fsencode(value) for name, value in environment.items() if name}


def _filled_in(header: Header, environment: Mapping[str, str], bash: str) -> dict[str, str]:
    """Return the values of `env`. Those that name variables are left to a container, if any."""
    from ..formats import env_values

    env = header.env
    literal = {name: text for name, text in env.items() if env_values.is_literal(name, text)}
    if len(literal) == len(env) or header.container:
        return literal
    import subprocess

    values = " ".join(f'"${name}"' for name in env)
    script = f"PWD=$1\n{env_values.exports(env)}\nprintf '\\0%s' {values}"
    # With -p, bash reads no start-up file and takes no options from the environment.
    command = [bash, "-pc", script, "bash", environment["PWD"]]
    done = subprocess.run(command, env=environment, capture_output=True)
    if done.returncode:
        complaint = os.fsdecode(done.stderr).strip()
        raise CannotStart(complaint.rpartition("bash: ")[2].split(": ", 1)[-1])
    return dict(zip(env, map(os.fsdecode, done.stdout.split(b"\0")[1:])))
