"""Has an element that has run out of tasks wait for another group, which a notice announces.

Of a run's idle elements on one host, only one looks at the store. It rings the bells of those for
which there is news. Any that has no bell looks for itself.
"""

from __future__ import annotations

import os
import socket
from collections.abc import Callable
from contextlib import ExitStack, suppress
from time import monotonic

from ..formats import bells, log
from ..formats.manifest import Header
from ..formats.notices import LEAVE, MORE, SILENT_SECONDS, HandOver
from . import clock
from .children import Children
from .log_writer import LogWriter
from .notices import Notices
from .own_job import OwnJob

_PAUSE_SECONDS = (0.2, 2.0)  # between the looks of one host
_LEAST_PAUSE_IN_A_BUCKET_SECONDS = 1.0
_SHARE_OF_WAIT = 0.05


class Wait:
    """This is one wait of one element."""

    def __init__(
        self, header: Header, writer: LogWriter, notices: Notices, job: OwnJob, *, in_bucket: bool
    ) -> None:
        assert header.linger
        self._linger = header.linger
        self._salt = header.salt
        self._writer = writer
        self._notices = notices
        self._job = job
        self._least_pause = _LEAST_PAUSE_IN_A_BUCKET_SECONDS if in_bucket else _PAUSE_SECONDS[0]
        self._began_at = self._heard_at = self._looked_at = monotonic()
        self._sockets = ExitStack()
        self._handed: HandOver | None = None
        self._is_dismissed = self._watches = False

    def run(self, kept: int, children: Children, must_leave: Callable[[], bool]) -> HandOver | None:
        """Return where the next group lies, or None if the element is to end."""
        in_job = self._job.began_at + self._linger.until_seconds - clock.allocated()
        seconds = min(self._linger.seconds, in_job)
        with self._sockets:
            bell = self._bind(bells.name(self._salt, *self._writer.writer[1:]))
            self._look()
            if seconds <= 0 or self._is_dismissed or must_leave():
                return None
            self._writer.add(log.HandBack(kept, seconds))
            if (
                self._linger.driver
            ):  # which sees the records at once, and need not wait for the disk
                self._writer.flush()
                bells.ring(bells.drivers(self._salt))
            else:
                self._writer.sync()
            self._watches = not bell
            if bell:
                self._sockets.enter_context(children.woken_by(bell.fileno()))
            while not (self._handed or self._is_dismissed or must_leave()):
                self._watches = self._watches or bool(self._bind(bells.name(self._salt)))
                is_over = monotonic() >= self._began_at + seconds or self._is_orphan()
                if is_over or monotonic() >= self._next_look() or (bell and _has_rung(bell)):
                    self._look()
                    self._is_dismissed |= is_over or self._driver_is_silent()
                elif monotonic() >= self._writer.sync_due:
                    self._writer.sync()
                else:
                    children.wait(self._next_look() - monotonic())
        return None if must_leave() else self._handed

    def _look(self) -> None:
        execution, *own = self._writer.writer
        news, self._looked_at = self._notices.look(), monotonic()
        if news:
            self._heard_at = self._looked_at
        for kind, array, element, payload in news:
            if [array, element] == own:
                self._is_dismissed |= kind == LEAVE
                if kind == MORE and payload[0] == execution:
                    self._handed = HandOver._make(payload[: len(HandOver._fields)])
        while self._watches and self._notices.addressed:
            if list(other := self._notices.addressed.popleft()) != own:
                bells.ring(bells.name(self._salt, *other))
        self._is_dismissed |= own[0] <= self._notices.last_dismissed

    def _next_look(self) -> float:
        if not self._watches:
            return self._looked_at + SILENT_SECONDS
        pause = (self._looked_at - self._began_at) * _SHARE_OF_WAIT
        return self._looked_at + max(self._least_pause, min(pause, _PAUSE_SECONDS[1]))

    def _is_orphan(self) -> bool:
        return self._linger.driver not in (0, os.getppid())

    def _driver_is_silent(self) -> bool:
        is_quiet = self._looked_at >= self._heard_at + SILENT_SECONDS + self._job.patience
        return is_quiet and not self._linger.driver

    def _bind(self, name: bytes) -> socket.socket | None:
        """Take a name until the wait ends. Return None if it is taken, or this is not Linux."""
        with suppress(OSError), ExitStack() as unless_taken:
            bell = unless_taken.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
            bell.bind(name)
            self._sockets.push(unless_taken.pop_all())
            return bell
        return None


def _has_rung(bell: socket.socket) -> bool:
    with suppress(BlockingIOError):
        bell.recv(1, socket.MSG_DONTWAIT)
        return True
    return False
