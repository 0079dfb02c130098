"""Ends an element's running tasks once it has been told to stop.

The signal does not say why. If the run was cancelled, its user is waiting and tasks get a moment.
Otherwise it may be a preemption, and they get as long as the site allows to save their work.
"""

from __future__ import annotations

import math
import os
import signal
from collections.abc import Callable, Sequence
from time import monotonic

from ..formats.manifest import Header
from . import clock
from .children import Children
from .launcher import Launcher, Steps
from .signals import SignalWatch

_MOMENT_SECONDS = 2.0
_LONGEST_SECONDS = 4 * 3600.0  # in case no SIGKILL ever follows
_TIDY_SECONDS = 1.0  # before the site's SIGKILL, to clear scratch and finish the log
_CHECKPOINT_SECONDS = 2.0  # more, to take a last look at checkpoints
_ASKING_SECONDS = 5.0  # between looks for a cancel
_LOOK_SECONDS = 0.1


def stop_tasks(
    header: Header,
    launchers: Sequence[Launcher],
    children: Children,
    signals: SignalWatch,
    is_cancelled: Callable[[], bool],
) -> Steps[None]:
    """Tell the tasks to end, and wait until they have or their time is up."""
    began = monotonic()
    _tell(launchers, children, signals)
    containers = [each.container for each in launchers if each.container]
    moment_over_at = began + _MOMENT_SECONDS
    give_up, ask_at, allowed = moment_over_at, math.inf, None
    if header.signals:
        give_up, ask_at = began + _LONGEST_SECONDS, moment_over_at
        allowed = header.signals.kill_seconds
    while (now := monotonic()) < give_up and (
        children.any_alive(earlier_tasks=now < moment_over_at)
        or any(each.is_busy() for each in containers)
    ):
        if now >= ask_at:
            if is_cancelled():
                return
            ask_at = now + _ASKING_SECONDS
        if allowed and signals.reached_all(signal.SIGTERM):
            needed = _TIDY_SECONDS + _CHECKPOINT_SECONDS * header.checkpoint
            give_up, allowed = now + max(allowed - needed, allowed / 2), None
        yield clock.now() + _LOOK_SECONDS


def kill_tasks(launchers: Sequence[Launcher], children: Children) -> None:
    for container in (each.container for each in launchers if each.container):
        container.signal(signal.SIGKILL)
        container.stop()
    children.kill_all()


def _tell(launchers: Sequence[Launcher], children: Children, signals: SignalWatch) -> None:
    """Give them SIGTERM once, unless they take the signal that the user chose in its place."""
    for launcher in launchers:
        launcher.let_go()
    if signals.stop != signal.SIGTERM and signals.stop in signals.asked:
        if signals.reached_all(signals.stop):
            return
        for launcher in launchers:
            launcher.warn(signals.stop)
        if sum(launcher.give_warnings() for launcher in launchers):
            return
    session_knows = signals.reached_all(signal.SIGTERM)
    for container in (each.container for each in launchers if each.container):
        sessions = {each.session for each in container.members()[:1]}
        if not (session_knows and sessions == {os.getsid(0)}):
            container.signal(signal.SIGTERM)
    children.terminate_all(session_knows=session_knows, steps_know=signals.is_early)
