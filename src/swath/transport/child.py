"""Runs one program to its end. It also travels to a login node: see `transport.ssh.agent`."""

import atexit
import os
import re
import selectors
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from select import PIPE_BUF
from threading import Thread, current_thread

from swath.formats.environment import inherited_environment

_LOOK_SECONDS = 0.1
_SURELY_ASLEEP_SECONDS = 0.9

_in_flight: dict[subprocess.Popen[bytes], Thread] = {}


def run(
    words: Sequence[str],
    stdin: str,
    set_variables: Mapping[str, str],
    unset_prefixes: Sequence[str],
    timeout_seconds: float,
    stop_at: str = "",
) -> tuple[int | None, str, str]:
    """Return the program's exit code, or None if it took too long, and its stdout and stderr.

    An OSError means that the program never started. For `stop_at`, see `Command`.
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
            if stop_at:
                exit_code, stdout, stderr = _watch(process, stdin, timeout_seconds, stop_at)
            else:
                stdout, stderr = process.communicate(os.fsencode(stdin), timeout_seconds)
                exit_code = process.returncode
        except subprocess.TimeoutExpired:
            return None, "", ""
        finally:
            _in_flight.pop(process, None)
            if process.returncode is None:
                send_signal(-process.pid)
    return exit_code, stdout.decode(errors="replace"), stderr.decode(errors="replace")


def _watch(
    process: subprocess.Popen[bytes], stdin: str, timeout_seconds: float, stop_at: str
) -> tuple[int, bytes, bytes]:
    """Do as `communicate`, but kill a program that says `stop_at` and then falls silent.

    If it may have woken before that, its exit code is the signal's, as its effect is unknown.
    """
    assert process.stdin and process.stdout and process.stderr
    unsent, said = os.fsencode(stdin), {process.stdout: b"", process.stderr: b""}
    unsaid_at = looked_at = time.monotonic()  # it had surely not said so at the first
    give_up, sleeps = looked_at + timeout_seconds, False
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdin, selectors.EVENT_WRITE)
        for pipe in said:
            selector.register(pipe, selectors.EVENT_READ)
        while selector.get_map():
            if (looked_at := time.monotonic()) > give_up:
                raise subprocess.TimeoutExpired(process.args, timeout_seconds)
            ready = {key.fileobj for key, _ in selector.select(_LOOK_SECONDS)}
            if sleeps and not ready:
                send_signal(-process.pid)
                in_time = time.monotonic() - unsaid_at < _SURELY_ASLEEP_SECONDS
                code = 1 if in_time and not said[process.stdout] else -signal.SIGKILL
                return code, said[process.stdout], said[process.stderr]
            if process.stdin in ready:
                try:
                    unsent = unsent[os.write(process.stdin.fileno(), unsent[:PIPE_BUF]) :]
                except BrokenPipeError:
                    unsent = b""
                if not unsent:
                    selector.unregister(process.stdin)
                    process.stdin.close()
            for pipe in (pipe for pipe in said if pipe in ready):
                said[pipe] += (data := os.read(pipe.fileno(), 1 << 16))
                if not data:
                    selector.unregister(pipe)
            sleeps = bool(re.search(stop_at.encode(), said[process.stderr]))
            unsaid_at = unsaid_at if sleeps else looked_at
    exit_code = process.wait(max(give_up - time.monotonic(), _LOOK_SECONDS))
    return exit_code, said[process.stdout], said[process.stderr]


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
