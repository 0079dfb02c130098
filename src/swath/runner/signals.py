"""Takes the signals that an element gets, and finds out whether its tasks got them too.

Some schedulers signal every process of a job and some only the first, often as the site has set
them up. A task must get a signal once: a second SIGTERM would kill the very program that its trap
has started to save its work. So while a task runs, an idle process stands by as a witness.
"""

from __future__ import annotations

import math
import os
import select
import signal
from collections.abc import Iterable
from contextlib import suppress
from time import monotonic

from ..formats.environment import RELAY_VARIABLE
from ..formats.manifest import Signals
from . import clock
from .children import Children
from .leftovers import processes

_WITHOUT_SCHEDULER = Signals(("TERM", "INT", "HUP", "XCPU", "USR2"))
_WARNINGS = ("USR1", "USR2", "INT", "HUP", "QUIT", "ALRM", "XCPU")
_NEVER_TAKEN = {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD}
_SPREAD_SECONDS = 0.2  # in which a scheduler gets round all processes
_ECHO_SECONDS = 1.0  # within this, a signal that comes again is the same one by another way
_WITNESS_IDLE_SECONDS = 1.0
_RELAY_END_SECONDS = 3.0


class SignalWatch:
    """Notes an element's signals. Each is either the order to stop, or a warning."""

    def __init__(self, meanings: Signals | None, children: Children, bash: str) -> None:
        self.stop = 0  # the first signal that gave that order
        self.is_early = False  # so far only a relay has given it, before the job's own SIGTERM
        self.warned = False
        self._has_scheduler = meanings is not None
        meanings = meanings or _WITHOUT_SCHEDULER
        self.asked, self.relayed = numbers(meanings.asked), numbers(meanings.relayed)
        self._stops = numbers(meanings.stops)
        self._children = children
        self._bash = bash
        self._came_at: dict[int, float] = {}
        self._unsettled: list[int] = []
        self._witness: tuple[int, int] | None = None  # its pid, and the pipe that it waits on
        self._witness_needed_at = -math.inf
        if self._has_scheduler:
            signal.signal(signal.SIGTSTP, clock.hold)
            signal.signal(signal.SIGCONT, clock.go_on)
        if signal.SIGTERM in self.relayed:
            signal.signal(signal.SIGWINCH, self._on_relayed_stop)
        warnings = numbers(_WARNINGS if self._has_scheduler else ["USR1"])
        for number in self._stops | self.asked | warnings:
            signal.signal(number, self._on_signal)
        # Only what the runner ignores can its children ignore from their start. Linux still keeps
        # such a signal for one who blocks it.
        self._ignored = numbers(meanings.unasked) if hasattr(signal, "sigtimedwait") else set()
        if self._ignored:
            signal.pthread_sigmask(signal.SIG_BLOCK, self._ignored)
            for number in self._ignored:
                signal.signal(number, signal.SIG_IGN)
            children.ignored = tuple(self._ignored)

    def look(self) -> None:
        """Take the signals that call no handler."""
        while self._ignored and (came := signal.sigtimedwait(self._ignored, 0)):
            self._on_signal(came.si_signo)

    def forget_recall(self) -> None:
        """Without a scheduler a warning is the driver's recall, which holds for one group."""
        if not self._has_scheduler:
            self.warned = False
            self._came_at.pop(signal.SIGUSR1, None)

    def take_warnings(self) -> list[int]:
        """Return the new warnings that have come to the runner alone."""
        alone = []
        while self._unsettled:
            number = self._unsettled.pop(0)
            if not self.reached_all(number):
                alone.append(number)
            elif not self.stop:
                self._dismiss_witness()  # it cannot forget a signal
        return alone

    def reached_all(self, number: int) -> bool:
        """Say whether every process got this signal. If it has just come, wait a moment to see."""
        while self._witness:
            if processes.signal_set(self._witness[0], b"ShdPnd") >> (number - 1) & 1:
                return True
            if (left := self._came_at.get(number, -math.inf) + _SPREAD_SECONDS - monotonic()) <= 0:
                break
            self._children.wait(min(left, _SPREAD_SECONDS / 10))
        return False

    def keep_witness(self, *, needed: bool) -> None:
        """Have a witness only beside long tasks: any other child slows the end of a short one."""
        if needed and self._has_scheduler:
            self._witness_needed_at = monotonic()
            if not self._witness:
                with suppress(OSError):
                    self._witness = self._children.spawn_witness(self._bash)
        elif self._witness and monotonic() > self._witness_needed_at + _WITNESS_IDLE_SECONDS:
            self._dismiss_witness()

    def _dismiss_witness(self) -> None:
        if self._witness:
            os.close(self._witness[1])
            self._witness = None

    def _on_relayed_stop(self, *_: object) -> None:
        if not self.stop:
            self.stop, self.is_early = signal.SIGTERM, True

    def _on_signal(self, number: int, _frame: object = None) -> None:
        if (now := monotonic()) < self._came_at.get(number, -math.inf) + _ECHO_SECONDS:
            return
        self._came_at[number] = now
        if number in self._stops:
            self.stop, self.is_early = self.stop or number, False
            return
        self.warned = True
        if self._has_scheduler:
            self._children.warnings.add(number)
            if number not in self._ignored:
                self._unsettled.append(number)


class Relay:
    """Holds what the job script has started to pass on signals, if anything."""

    def __init__(self) -> None:
        self._pid, _, pipe = os.environ.pop(RELAY_VARIABLE, "-1").rpartition(" ")
        self._pipe = int(pipe)
        with suppress(OSError):
            os.set_inheritable(self._pipe, False)

    def close(self) -> None:
        """End it before the job ends, which would otherwise take Slurm seconds longer."""
        with suppress(OSError):
            if self._pid.isdecimal() and not select.select([self._pipe], [], [], 0)[0]:
                os.kill(int(self._pid), signal.SIGWINCH)
                select.select([self._pipe], [], [], _RELAY_END_SECONDS)


def numbers(names: Iterable[str]) -> set[int]:
    """Return this node's numbers for those of the signals that a process can take."""
    known = (int(n) if n.isdigit() else getattr(signal, f"SIG{n}", 0) for n in names)
    return {int(number) for number in known if 0 < number < signal.NSIG} - _NEVER_TAKEN
