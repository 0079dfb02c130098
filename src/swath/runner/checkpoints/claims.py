"""Decides which execution of a task has its checkpoint, with no lock and no clock but its own.

The highest claim has the right. An execution that finds a higher one ends its task, says that it
is busy until that is done, and then frees the checkpoint. Its successor waits for that, but not for
one that stays silent: `Home.open` keeps that one out.
"""

from __future__ import annotations

import json
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from ...formats.checkpoints import numbered
from ..children import send
from ..leftovers import processes
from .homes import Home, Superseded

VARIABLE = b"SWATH_CHECKPOINT_CLAIM"  # tells the processes of one attempt from all others
_JOB_VARIABLES = (b"SLURM_JOB_ID", b"PBS_JOBID", b"JOB_ID", b"LSB_JOBID", b"_CONDOR_SCRATCH_DIR")
LOOK_SECONDS = 5.0  # between a holder's looks for a higher claim
_SILENT_SECONDS = 20.0
_MOST_WAIT_SECONDS = 900.0  # beyond the grace
_MOST_KILLS, _KILL_PAUSE_SECONDS = 200, 0.05
_PAUSE_SECONDS = 0.25


class Claim:
    """A claim is one execution's right to a checkpoint. Its methods raise `Superseded`."""

    def __init__(self, home: Home, rank: list[int]) -> None:
        """Claim it, unless an execution of a higher `rank` has: this one has then started late."""
        self._home = home
        self._answers = 0
        own = {"rank": rank, "system": _system(), "pid": os.getpid(), "id": os.urandom(8).hex()}
        home.make()
        self.number = self._highest()
        while True:
            if self.number and self._read(self.number).get("rank", []) > rank:
                raise Superseded
            self.number += 1
            if home.create(f"claim-{self.number}", json.dumps(own).encode()):
                # An old listing may have led to a number that was used and cleared away.
                if self._highest() <= self.number:
                    return
                self.free()
            self.number = max(self.number, self._highest())

    @property
    def token(self) -> bytes:
        name = os.fsencode(os.path.basename(self._home.path))
        return b"%s/%d/%s" % (name, self.number, _job(os.environb.get))

    def confirm(self) -> None:
        if self._highest() != self.number:
            raise Superseded

    def await_earlier(self, grace_seconds: float) -> bool:
        """Wait until earlier executions have freed the checkpoint, and say whether all have."""
        heard: set[str] = set()
        silent, give_up = 0.0, time.monotonic() + grace_seconds + _MOST_WAIT_SECONDS
        while unfreed := self._unfreed(names := self._home.names()):
            self.confirm()
            if dead := [each for each in unfreed if self._has_died_here(each)]:
                if not self.end_processes():
                    return False
                for each in dead:
                    self._home.create(f"free-{each}")
            if silent > _SILENT_SECONDS or time.monotonic() > give_up:
                return False
            # Only the pauses count, so that a stall here is not taken for silence there.
            pause = 0.0 if dead else _PAUSE_SECONDS * (1 + 3 * self._home.copies_changes)
            time.sleep(pause)
            silent, heard = silent + pause if heard.issuperset(names) else 0.0, {*heard, *names}
        return True

    def clear_earlier(self) -> None:
        """Remove the marks of earlier claims, none of which can reach the checkpoint any more."""
        names = self._home.names()
        for kind in ("claim-", "busy-", "free-"):
            for name in (each for each in names if each.startswith(kind)):
                if (number := name.split("-")[1]).isdecimal() and int(number) < self.number:
                    self._home.remove(name)

    def say_busy(self) -> None:
        self._answers += 1
        self._home.create(f"busy-{self.number}-{self._answers}")
        self._home.remove(f"busy-{self.number}-{self._answers - 1}")

    def free(self) -> None:
        self._home.create(f"free-{self.number}")

    def end_processes(self) -> bool:
        """Kill what this attempt and earlier ones have left on this host. Say if all is gone."""
        home = self.token.partition(b"/")[0]

        def is_left(pid: int) -> bool:
            name, _, rest = (processes.variable(pid, VARIABLE) or b"").partition(b"/")
            number, _, job = rest.partition(b"/")
            is_earlier = name == home and number.isdigit() and int(number) <= self.number
            return is_earlier and job == _job(partial(processes.variable, pid))

        left: list[processes.LinuxProcess] = []
        for _ in range(_MOST_KILLS):
            roots = [each.pid for each in left if _is_same(each)]
            roots += filter(is_left, processes.everyone())
            if not (left := processes.with_descendants(set(roots))):
                return True
            send(signal.SIGKILL, [each.pid for each in left])
            time.sleep(_KILL_PAUSE_SECONDS)
        return False

    def _highest(self) -> int:
        return max(numbered("claim", self._home.names()), default=0)

    def _unfreed(self, names: list[str]) -> list[int]:
        claims = numbered("claim", names)
        return [each for each in claims if each < self.number and f"free-{each}" not in names]

    def _read(self, number: int) -> dict[str, Any]:
        with suppress(ValueError, TypeError):  # it is still being written
            return dict(json.loads(self._home.read(f"claim-{number}")))
        return {}

    def _has_died_here(self, number: int) -> bool:
        claim = self._read(number)
        is_here = bool(system := _system()) and claim.get("system") == system
        return is_here and not processes.look_at(claim["pid"])


def _job(value_of: Callable[[bytes], bytes | None]) -> bytes:
    """Return what tells a task from a job that it has submitted, which inherits its variables."""
    return b"".join(value_of(name) or b"" for name in _JOB_VARIABLES)


def _is_same(process: processes.LinuxProcess) -> bool:
    now = processes.look_at(process.pid)
    return bool(now and now.started == process.started)


def _system() -> str:
    """Return what is equal only for processes that see each other, or "" if that is unknown."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{os.uname().nodename} {boot} {os.readlink('/proc/self/ns/pid')}"
    return ""
