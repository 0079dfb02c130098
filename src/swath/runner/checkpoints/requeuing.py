"""Lets a detached task outlast its element, which puts itself back in the queue in good time.

At its time limit it would be too late: the scheduler has then told its followers that it failed.
"""

from __future__ import annotations

import math
import re
import subprocess
import sys
import time
from contextlib import suppress

from ...formats.checkpoints import numbered
from ...formats.manifest import Header
from ...formats.spec import Checkpoint
from .homes import home_at

_COMMAND_SECONDS = 60.0
_TRIES = 3
_LEAST_MARGIN_SECONDS, _MOST_MARGIN_SECONDS = 10.0, 300.0


class Requeuing:
    """Says how long each attempt may run, and requeues the element if one has to wait for that."""

    def __init__(self, checkpoint: Checkpoint, header: Header) -> None:
        self._command = checkpoint.requeue
        self._is_needed = False
        self._has_begun = False
        left = _seconds_left(checkpoint.time_left, header) if checkpoint.requeue else math.inf
        margin = min(max(left / 50, _LEAST_MARGIN_SECONDS), _MOST_MARGIN_SECONDS)
        usable = max(left - header.grace_seconds - margin, left / 2)
        self._ends_at = time.monotonic() + usable
        # An attempt that is cut short before it saves has failed, so none starts with much less.
        self._least = min(header.time_seconds, 0.9 * usable) if header.time_seconds else usable / 2

    def seconds_for_attempt(self) -> float:
        """Return the most that an attempt may take, or 0 if it must wait for the next execution."""
        left = self._ends_at - time.monotonic()
        if self._has_begun and left < self._least:
            self._is_needed = True
            return 0
        self._has_begun = True
        return max(left, 1.0)

    def finish(self) -> None:
        if self._is_needed:
            try:
                _ask(self._command)
            except OSError as error:
                words = f"swath: its time is up, and it cannot go back to the queue: {error}"
                print(words, file=sys.stderr)


class Failures:
    """Counts a task's failed attempts, over all executions of its element."""

    def __init__(self, place: str) -> None:
        self._home = home_at(place)
        self.count = 0
        with suppress(OSError):  # the attempt will meet the same error, and report it
            self.count = max(numbered("failed", self._home.names()), default=0)

    def add(self) -> None:
        self.count += 1
        with suppress(OSError):
            self._home.create(f"failed-{self.count}")


def _seconds_left(command: str, header: Header) -> float:
    """Ask the scheduler, since `cluster_options` or the site may have chosen the limit."""
    try:
        words = _ask(command)
    except OSError:
        return header.end_seconds or math.inf
    if not (match := re.search(r"(?m)^ *(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+) *$", words)):
        return math.inf
    days, hours, minutes, seconds = (int(each or 0) for each in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def _ask(command: str) -> str:
    complaint = "there was no answer"
    for pause in range(_TRIES):
        time.sleep(pause)
        with suppress(subprocess.TimeoutExpired):
            done = subprocess.run(
                ["bash", "-c", command],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_COMMAND_SECONDS,
            )
            if not done.returncode:
                return done.stdout.decode(errors="replace")
            complaint = done.stderr.decode(errors="replace").strip()
    raise OSError(complaint)
