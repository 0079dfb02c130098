"""Runs one program to its end. It also travels to a login node: see `transport.ssh.agent`."""

import atexit
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from threading import Thread, current_thread

from swath.formats.environment import inherited_environment

_in_flight: dict[subprocess.Popen[bytes], Thread] = {}


def run(
    words: Sequence[str],
    stdin: str,
    set_variables: Mapping[str, str],
    unset_prefixes: Sequence[str],
    timeout_seconds: float,
) -> tuple[int | None, str, str]:
    """Return the program's exit code, or None if it took too long, and its stdout and stderr.

    An OSError means that the program never started.
    """
    environment = {
        name: value
        for name, value in inherited_environment().items()
        if not name.startswith(tuple(unset_prefixes))
    }
    # In its own session, so that neither Ctrl-C nor a hang-up can cut a submission in half.
    with subprocess.Popen(
        words,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=environment | dict(set_variables),
        start_new_session=True,
    ) as process:
        try:
            _in_flight[process] = current_thread()
            stdout, stderr = process.communicate(os.fsencode(stdin), timeout_seconds)
        except subprocess.TimeoutExpired:
            return None, "", ""
        finally:
            _in_flight.pop(process, None)
            if process.returncode is None:
                send_signal(-process.pid)
    return process.returncode, stdout.decode(errors="replace"), stderr.decode(errors="replace")


def kill_program_of(thread: Thread) -> None:
    """End the program that a thread is waiting for, if there is one."""
    for process, owner in _in_flight.copy().items():
        if owner is thread:
            send_signal(-process.pid)


def send_signal(target: int, number: int = signal.SIGKILL) -> None:
    """Signal a process, or with a negative id a group, unless it has ended."""
    with suppress(ProcessLookupError, PermissionError):
        os.kill(target, number)


@atexit.register
def _kill_all() -> None:
    """End the programs that still run, since a daemon thread's `finally` is skipped at exit."""
    for process in _in_flight.copy():
        if process.poll() is None:  # in a fork it gives 0, which spares the parent's programs
            send_signal(-process.pid)
