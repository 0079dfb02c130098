"""Starting, watching and ending the runner's child processes, all from one thread."""

from __future__ import annotations

import math
import os
import select
import signal
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from time import monotonic

_READ_BYTES = 64 * 1024
# A short task's output waits in its pipes until it has ended, so that it wakes the runner once.
_UNHEARD_SECONDS = 0.05
_SMALLEST_PIPE_BYTES = 4096  # what Linux gives a user who has very many
_MOST_DRAIN_READS = 16  # a pipe holds 1 MiB at the most
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024

Sink = Callable[[int, bytes], None]  # takes the number of one of a child's pipes, and what came


class CannotStart(Exception):
    """Nothing can run in this element."""


class Child:
    def __init__(self, pid: int, pipes: dict[int, int], sink: Sink) -> None:
        self.pid = pid
        self.pipes = pipes  # their numbers by descriptor, while they are open
        self.sink = sink
        self.exit_code: int | None = None
        self.exited_at = math.inf
        self.cpu_seconds = 0.0
        self.peak_memory_bytes = 0
        self._descendants: set[int] = set()

    def signal_all(self, number: int) -> None:
        """Signal its process group, and descendants that left the group, as `timeout` does."""
        if self.exit_code is None:
            self._descendants |= _descendants_outside_group(self.pid)
        for target in (-self.pid, *self._descendants):
            with suppress(ProcessLookupError, PermissionError):
                os.kill(target, number)


class Children:
    def __init__(self) -> None:
        self._by_pid: dict[int, Child] = {}
        self._by_pipe: dict[int, Child] = {}
        self._unheard: dict[Child, float] = {}  # each until when, the earliest first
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
    ) -> Child:
        """Start a process group. Pipe number n is the child's descriptor n + 1."""
        numbers: dict[int, int] = {}  # by our end
        actions = [(os.POSIX_SPAWN_DUP2, self._null if stdin is None else stdin, 0)]
        try:
            for number in range(pipes):
                read, write = os.pipe()
                numbers[read] = number
                actions.append((os.POSIX_SPAWN_DUP2, write, number + 1))
            pid = os.posix_spawn(
                command[0],
                command,
                environment,
                file_actions=actions,
                setpgroup=0,
                setsigdef=_IGNORED_BY_PYTHON,
            )
        except (OSError, ValueError):
            for read in numbers:
                os.close(read)
            raise
        finally:
            for _, write, _ in actions[1:]:
                os.close(write)
        child = self._by_pid[pid] = Child(pid, numbers, sink)
        self._unheard[child] = monotonic() + (0 if self._pipes_can_fill else _UNHEARD_SECONDS)
        return child

    def wait(self, seconds: float) -> None:
        """Until output comes, a child exits, a signal arrives or the time is up."""
        for child, until in list(self._unheard.items()):
            if (left := until - monotonic()) > 0:
                seconds = min(seconds, left)
                break
            self._listen(child)
        signalled = False
        for descriptor, events in self._poll.poll(max(0.0, min(seconds, 3600.0)) * 1000):
            if descriptor == self._signals:
                signalled = True
            else:
                self._read(descriptor, events)
        if signalled:
            os.read(self._signals, 256)
            self._reap()

    def drain(self, child: Child) -> None:
        """Take what the child has written so far."""
        self._listen(child)
        for _ in range(_MOST_DRAIN_READS):
            ready = child.pipes and [each for each in self._poll.poll(0) if each[0] in child.pipes]
            if not ready:
                return
            for descriptor, events in ready:
                self._read(descriptor, events)

    def close(self, child: Child) -> None:
        """Stop listening, although a background process may still hold the pipes."""
        if child.pipes:
            self.drain(child)
            for descriptor in list(child.pipes):
                self._close_pipe(descriptor)

    def signal_all(self, number: int) -> None:
        for child in {*self._by_pid.values(), *self._by_pipe.values()}:
            child.signal_all(number)

    def any_alive(self) -> bool:
        return bool(self._by_pid)

    def _listen(self, child: Child) -> None:
        if self._unheard.pop(child, None):
            for descriptor in child.pipes:
                self._by_pipe[descriptor] = child
                self._poll.register(descriptor, select.POLLIN)

    def _read(self, descriptor: int, events: int) -> None:
        data = b"" if events == select.POLLHUP else os.read(descriptor, _READ_BYTES)
        if data:
            child = self._by_pipe[descriptor]
            child.sink(child.pipes[descriptor], data)
            self._pipes_can_fill |= len(data) >= _SMALLEST_PIPE_BYTES
        if not data or (events & select.POLLHUP and len(data) < _READ_BYTES):
            self._close_pipe(descriptor)

    def _close_pipe(self, descriptor: int) -> None:
        del self._by_pipe.pop(descriptor).pipes[descriptor]
        self._poll.unregister(descriptor)
        os.close(descriptor)

    def _reap(self) -> None:
        while self._by_pid:
            pid, status, usage = os.wait4(-1, os.WNOHANG)
            if not pid:
                return
            child = self._by_pid.pop(pid, None)  # `setup` may have left children of its own
            if child:
                child.exit_code = os.waitstatus_to_exitcode(status)
                child.exited_at = monotonic()
                child.cpu_seconds = usage.ru_utime + usage.ru_stime
                child.peak_memory_bytes = usage.ru_maxrss * RSS_UNIT_BYTES
                self.drain(child)


def _descendants_outside_group(leader: int) -> set[int]:
    """Empty where there is no /proc."""
    children: dict[int, list[tuple[int, int]]] = {}
    for name in os.listdir("/proc") if os.path.isdir("/proc") else ():
        if name.isdigit():
            with suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb") as file:
                _, parent, group = file.read().rpartition(b")")[2].split()[:3]
                children.setdefault(int(parent), []).append((int(name), int(group)))
    family = [(leader, leader)]
    for pid, _ in family:
        family += children.get(pid, ())
    return {pid for pid, group in family if group != leader}
