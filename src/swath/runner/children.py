"""Starts, watches and ends the runner's child processes, all from one thread."""

from __future__ import annotations

import math
import os
import select
import signal
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from . import clock
from .leftovers import processes
from .leftovers.processes import RSS_UNIT_BYTES, LinuxProcess

_LONGEST_WAIT = clock.LONGEST_SLEEP_SECONDS
_READ_BYTES = 256 * 1024
_USUAL_PIPE_BYTES, _LARGEST_PIPE_BYTES = 64 * 1024, 1024 * 1024
# A short task's output waits in its pipes until it has ended, so that it wakes the runner once.
_UNREAD_SECONDS = 0.05
_SMALLEST_PIPE_BYTES = 4096  # what Linux gives a user who has very many
_MOST_DRAIN_READS = 16  # a pipe holds 1 MiB at the most
_SET_PIPE_SIZE = 1031  # F_SETPIPE_SZ, which Python names from 3.10 on
_MOST_SET_ASIDE = 100  # pairs of pipes that only leftovers hold
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)

Sink = Callable[[int, bytes], None]  # takes the number of one of a child's pipes, and what came
SLOT_VARIABLE = b"SWATH_SLOT_ID"  # unique on the host; set where an element has several slots
_TASKS_VARIABLE = b"SWATH_CPUS"  # every task has it, unlike `setup` and a container's engine
_FOREIGN, _EARLIER_TASK = -1, -2


class Child:
    """A child is one process that the runner has started, with its pipes and how it ended."""

    def __init__(self, pid: int, pipes: dict[int, int], sink: Sink, slot: bytes | None) -> None:
        self.pid = pid
        self.pipes = pipes  # their numbers by descriptor, while they are open
        self.sink = sink
        self.slot = slot
        self.exit_code: int | None = None
        self.exited_at = math.inf
        self.cpu_seconds = 0.0
        self.peak_memory_bytes = 0
        self.printed_bytes = 0  # to its standard output
        self.is_engine = False  # of a container, through which no signal passes properly

    def stream_names(self) -> list[str]:
        """Return the links to its standard output and error, each empty if nothing holds it."""
        names = {number: processes.pipe_name(each) for each, number in self.pipes.items()}
        return [names.get(0, ""), names.get(1, "")]


class Children:
    """Starts an element's children, passes on what they print and notes when they exit."""

    def __init__(self, *, adopts: bool = False, prefix: Sequence[bytes] = ()) -> None:
        """`prefix` comes before every command."""
        self.ignored: tuple[int, ...] = ()  # signals that children ignore from their start
        self.warnings: set[int] = set()  # signals with which the scheduler has warned them
        self.prefix = list(prefix)
        self._childless = False  # as it was at the latest exit
        self._set_aside: list[Child] = []
        self._by_pid: dict[int, Child] = {}
        self.orphans = Orphans(self._by_pid, adopts=adopts)
        self._by_pipe: dict[int, Child] = {}
        self._unread: dict[Child, float] = {}  # each until when, the earliest first
        self._pipes_can_fill = False  # once that is known, no child is kept waiting
        self._poll = select.poll()
        self._null = os.open(os.devnull, os.O_RDONLY)
        self._signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        self._poll.register(self._signals, select.POLLIN)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def spawn(
        self,
        command: list[bytes],
        environment: Mapping[bytes, bytes],
        sink: Sink,
        stdin: int | None = None,
        pipes: int = 2,
        *,
        ignores: bool = True,
        path: bytes = b"",
        more: Mapping[int, int] = {},
    ) -> Child:
        """Start a process group. Pipe n is the child's descriptor n + 1, and it gets `more` too."""
        command = self.prefix + command
        numbers: dict[int, int] = {}  # by our end
        actions = [(os.POSIX_SPAWN_DUP2, self._null if stdin is None else stdin, 0)]
        try:
            for number in range(pipes):
                read, write = os.pipe()
                numbers[read] = number
                actions.append((os.POSIX_SPAWN_DUP2, write, number + 1))
            pid = os.posix_spawn(
                path or command[0],
                command,
                environment,
                file_actions=actions + [(os.POSIX_SPAWN_DUP2, more[n], n) for n in more],
                setpgroup=0,
                setsigmask=(),
                setsigdef=_IGNORED_BY_PYTHON if ignores else _IGNORED_BY_PYTHON + self.ignored,
            )
        except (OSError, ValueError):
            for read in numbers:
                os.close(read)
            raise
        finally:
            for _, write, _ in actions[1:]:
                os.close(write)
        child = self._by_pid[pid] = Child(pid, numbers, sink, environment.get(SLOT_VARIABLE))
        self._childless = False
        self._unread[child] = clock.now() + (0 if self._pipes_can_fill else _UNREAD_SECONDS)
        return child

    def spawn_witness(self, bash: str) -> tuple[int, int]:
        """Start a process that only collects signals. Return its pid, and a pipe that ends it."""
        read, write = os.pipe()
        try:
            pid = os.posix_spawn(
                bash,
                [bash, "-c", "read"],
                {},
                # Bash would complain if a task's folder, now removed, is still the current one.
                file_actions=[(os.POSIX_SPAWN_DUP2, read, 0), (os.POSIX_SPAWN_DUP2, self._null, 2)],
                setpgroup=0,  # as a task has
                setsigmask=signal.valid_signals(),
            )
        except OSError:
            os.close(write)
            raise
        finally:
            os.close(read)
        self.orphans.owners[pid] = _FOREIGN
        return pid, write

    def wait(self, seconds: float) -> None:
        """Wait until output comes, a child exits or a signal arrives, but only for a moment."""
        for child, until in list(self._unread.items()) if self._unread else ():
            if (left := until - clock.now()) > 0:
                seconds = min(seconds, left)
                break
            self._listen(child)
        signalled = False
        seconds = _LONGEST_WAIT if seconds > _LONGEST_WAIT else seconds if seconds > 0 else 0
        began = clock.begin_wait(seconds)
        ready = self._poll.poll(seconds * 1000)
        clock.end_wait(began)
        for descriptor, events in ready:
            if descriptor == self._signals:
                signalled = True
            elif descriptor in self._by_pipe:
                self._read(descriptor, events)
        if signalled:
            os.read(self._signals, 256)
            self._reap()

    @contextmanager
    def woken_by(self, descriptor: int) -> Iterator[None]:
        """Have `wait` also end when there is something to read on this."""
        self._poll.register(descriptor, select.POLLIN)
        try:
            yield
        finally:
            self._poll.unregister(descriptor)

    def hold_output(self, child: Child, wake_on: int) -> int:
        """Read nothing from a child until `drain`. Return the pipe of this number, which wakes."""
        (waking,) = (each for each, number in child.pipes.items() if number == wake_on)
        for descriptor in child.pipes:
            del self._by_pipe[descriptor]
            if descriptor != waking:
                self._poll.unregister(descriptor)
        self._unread[child] = math.inf
        return waking

    def drain(self, child: Child) -> None:
        """Take what the child has written so far."""
        if self._unread:
            self._listen(child)
        reads_left = _MOST_DRAIN_READS
        while child.pipes and reads_left and (ready := self._poll.poll(0)):
            if not (ready := [each for each in ready if each[0] in child.pipes]):
                return
            for descriptor, events in ready:
                self._read(descriptor, events)
            reads_left -= 1

    def close(self, child: Child) -> None:
        """Stop listening, although a background process may still hold the pipes."""
        if child.pipes:
            self.drain(child)
            for descriptor in list(child.pipes):
                self._close_pipe(descriptor)

    def replace_streams(self, child: Child, sink: Sink) -> list[int]:
        """Give what its present streams still bring to `sink`. Return the new ones' other ends."""
        self.drain(child)
        old = Child(child.pid, {}, sink, None)
        for descriptor in [each for each, number in child.pipes.items() if number < 2]:
            old.pipes[descriptor] = child.pipes.pop(descriptor)
            self._by_pipe[descriptor] = old
        self._set_aside = [*(each for each in self._set_aside if each.pipes), old]
        if len(self._set_aside) > _MOST_SET_ASIDE:
            self.close(self._set_aside.pop(0))
        pairs = [os.pipe(), os.pipe()]
        for number, (read, _) in enumerate(pairs):
            child.pipes[read], self._by_pipe[read] = number, child
            self._poll.register(read, select.POLLIN)
        return [write for _, write in pairs]

    def left_by(self, child: Child, *, surely: bool = False) -> list[LinuxProcess]:
        """Return its living descendants. Unless `surely`, some may be a neighbour's."""
        if self._childless or not self.orphans.adopts:
            return []
        roots: list[int] | None = None
        while True:  # until none has lost its parent meanwhile
            before, roots = roots, self.orphans.of(child)
            if child.slot and not surely:
                roots += self.orphans.unclaimed()
            if child.exit_code is None:
                roots += processes.children_of(child.pid)
            if (found := processes.with_descendants(roots)) or not roots or roots == before:
                return found

    def family(self, child: Child) -> list[LinuxProcess]:
        """Return the child, if it lives, and all that is surely its. Parents come first."""
        own = [child.pid] * (child.exit_code is None)
        orphans = self.orphans.of(child) if self.orphans.adopts else []
        return processes.with_descendants(own + orphans)

    def signal(self, child: Child, number: int) -> None:
        """Signal its process group, and every descendant that has left the group."""
        _signal(number, self.family(child), {child.pid})

    def kill_all(self) -> None:
        """Kill all that any task has started, and nothing that `setup` has."""
        _signal(signal.SIGKILL, *self._everyone(engines=True))

    def terminate_all(self, *, session_knows: bool, steps_know: bool) -> None:
        """Send SIGTERM to those outside containers, unless the scheduler has sent it to them."""
        family, groups = self._everyone(engines=False)
        if session_knows:
            family, groups = [each for each in family if each.session != os.getsid(0)], set()
        _signal(signal.SIGTERM, family, groups, steps_know=steps_know or session_knows)

    def any_alive(self, *, earlier_tasks: bool) -> bool:
        """Say whether anything runs outside containers. What earlier tasks left need not count."""
        orphans = self.orphans.of_all_tasks(earlier=earlier_tasks)
        return bool(orphans) or any(not each.is_engine for each in self._by_pid.values())

    def _everyone(self, *, engines: bool) -> tuple[list[LinuxProcess], set[int]]:
        children = (*self._by_pid.values(), *self._by_pipe.values())
        groups = {each.pid for each in children if engines or not each.is_engine}
        roots = [*groups.intersection(self._by_pid), *self.orphans.of_all_tasks()]
        return processes.with_descendants(roots), groups

    def _listen(self, child: Child) -> None:
        if self._unread.pop(child, None):
            for descriptor in child.pipes:
                self._by_pipe[descriptor] = child
                self._poll.register(descriptor, select.POLLIN)

    def _read(self, descriptor: int, events: int) -> None:
        data = b"" if events == select.POLLHUP else os.read(descriptor, _READ_BYTES)
        if data:
            child = self._by_pipe[descriptor]
            if not (number := child.pipes[descriptor]):
                child.printed_bytes += len(data)
            child.sink(number, data)
            self._pipes_can_fill |= len(data) >= _SMALLEST_PIPE_BYTES
            if len(data) == _USUAL_PIPE_BYTES:
                widen(descriptor)
        if not data or (events & select.POLLHUP and len(data) < _READ_BYTES):
            self._close_pipe(descriptor)

    def _close_pipe(self, descriptor: int) -> None:
        del self._by_pipe.pop(descriptor).pipes[descriptor]
        self._poll.unregister(descriptor)
        os.close(descriptor)

    def _reap(self) -> None:
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                self._childless = True
                return
            if not pid:
                return
            if child := self._by_pid.pop(pid, None):
                child.exit_code = os.waitstatus_to_exitcode(status)
                child.exited_at = clock.now()
                child.cpu_seconds = usage.ru_utime + usage.ru_stime
                child.peak_memory_bytes = usage.ru_maxrss * RSS_UNIT_BYTES
                self.drain(child)
            else:
                self.orphans.owners.pop(pid, None)


def widen(pipe: int) -> None:
    """Let a busy pipe hold more, so that its ends take turns less often. Only Linux can."""
    import fcntl

    with suppress(OSError):
        fcntl.fcntl(pipe, _SET_PIPE_SIZE, _LARGEST_PIPE_BYTES)


def send(number: int, targets: Iterable[int]) -> None:
    for target in targets:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(target, number)


def _signal(
    number: int, family: list[LinuxProcess], groups: set[int], *, steps_know: bool = False
) -> None:
    """Signal the process groups, and those of the family that are in none of them."""
    pids = [each.pid for each in family]
    if number == signal.SIGTERM and (sruns := set(filter(processes.is_srun, pids))):
        send(number, [pid for pid in pids if pid not in sruns])
        if not steps_know:
            from . import slurm_steps

            slurm_steps.terminate(sruns)
        return
    send(number, [each.pid for each in family if each.group not in groups])
    send(number, [-group for group in groups])


def to_own_stderr(_pipe: int, data: bytes) -> None:
    with suppress(OSError):
        os.write(2, data)


class Orphans:
    """Knows whose each process is that has lost its parent, and so has become the runner's child.

    Its owner is the pid of the child that started it. A foreign one comes from `setup` or from a
    container's engine, and belongs to no task.
    """

    def __init__(self, started: Collection[int], *, adopts: bool) -> None:
        """`started` holds the runner's own children. Without `adopts` there are no orphans."""
        self.adopts = adopts
        self._started = started
        self.owners: dict[int, int] = {}
        if adopts:
            processes.adopt_orphans()
            self.owners = dict.fromkeys(processes.children_of(os.getpid()), _FOREIGN)
        self.any_foreign = bool(self.owners)

    def of(self, child: Child) -> list[int]:
        """Return the orphans that are surely the child's."""
        owner, slot = child.pid, child.slot
        for pid in self.unclaimed():
            process = processes.look_at(pid)
            if process and process.group != owner and process.group in self.owners:
                self.owners[pid] = self.owners[process.group]
            elif process and (
                not slot or process.group == owner or processes.variable(pid, SLOT_VARIABLE) == slot
            ):
                self.owners[pid] = owner
        return [pid for pid, each in self.owners.items() if each == owner]

    def unclaimed(self) -> list[int]:
        """Return the orphans of running tasks whose owner is not yet known."""
        new = set(processes.children_of(os.getpid())).difference(self._started, self.owners)
        self.owners.update((pid, _FOREIGN) for pid in new if self._is_foreign(pid))
        return list(new.difference(self.owners))

    def of_all_tasks(self, *, earlier: bool = True) -> list[int]:
        others = (_FOREIGN,) if earlier else (_FOREIGN, _EARLIER_TASK)
        unclaimed = self.unclaimed() if self.adopts else []
        return unclaimed + [pid for pid, owner in self.owners.items() if owner not in others]

    def disown(self, child: Child) -> None:
        """Keep the orphans of a task that is over from counting as a later task's."""
        self.owners |= {
            pid: _EARLIER_TASK for pid, each in self.owners.items() if each == child.pid
        }

    def _is_foreign(self, pid: int) -> bool:
        return self.any_foreign and processes.variable(pid, _TASKS_VARIABLE) is None
