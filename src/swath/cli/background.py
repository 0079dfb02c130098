"""This module lets a driver leave its terminal, for `swath run --detach`.

The command forks before it does anything else. The parent stays until the child has its first jobs
queued, so an early mistake ends the command just as it would without --detach.
"""

import os
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from shlex import join

import click

from swath.driver.loop import Driver
from swath.model.errors import say

_LONGEST_STAY_SECONDS = 10.0  # for a run that has nothing to submit yet


class Background:
    """Making one forks. Only the child returns: the parent prints the run's name, and exits."""

    def __init__(self) -> None:
        told, self._tell = os.pipe()
        if child := os.fork():
            os.close(self._tell)
            raise click.exceptions.Exit(_attend(child, told))
        os.close(told)
        os.setsid()
        os.dup2(2, 1)  # the parent's standard output gets only the name

    def take_over(self, driver: Driver, where: Sequence[str]) -> None:
        """Send all that this process prints to the store, and tell the parent of the run."""
        lease = driver.lease
        volume = lease.store.cache or lease.store.volume
        path = f"{lease.run.folder}/driver-{lease.number}.txt"
        volume.make_folder(lease.run.folder)
        volume.replace(path, b"")
        sys.stdout.flush()
        with open(volume.locate(path), "ab") as output, open(os.devnull) as nothing:
            for file, descriptor in ((nothing, 0), (output, 1), (output, 2)):
                os.dup2(file.fileno(), descriptor)
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
        self._send(str(lease.run), volume.locate(path), join([*where, str(lease.run)]), "")

    def release_parent_soon(self, driver: Driver) -> None:
        """Let the parent go once the scheduler has taken a job."""
        after_step, give_up = driver.after_step, time.monotonic() + _LONGEST_STAY_SECONDS

        def release() -> None:
            after_step()
            if any(a.job for a in driver.state.arrays.values()) or time.monotonic() > give_up:
                driver.after_step = after_step
                self._send("under way")
                os.close(self._tell)

        driver.after_step = release

    def _send(self, *words: str) -> None:
        with suppress(BrokenPipeError):  # the terminal is gone already
            os.write(self._tell, os.fsencode("\0".join(words)))


def _attend(child: int, told: int) -> int:
    """Wait until the child is under way or has ended, and return the command's exit status."""
    signal.signal(signal.SIGINT, lambda *_: os.kill(child, signal.SIGINT))
    words = [""]
    # Not to the pipe's end, which a process that the workflow has forked may hold open.
    while not (len(words) > 3 and words[3]) and (data := os.read(told, 1 << 16)):
        words = ("\0".join(words) + os.fsdecode(data)).split("\0")
    name, path, to_find, under_way = words if len(words) > 3 else ("", "", "", "")
    status = 0 if under_way else os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if path:
        sys.stderr.buffer.write(Path(path).read_bytes())
        sys.stderr.flush()
    if name and status in (0, 1):
        click.echo(name)
    if under_way:
        say(f"the run goes on, and its messages are in {path}. To follow it: swath wait {to_find}")
    return status if status >= 0 else 128 - status
