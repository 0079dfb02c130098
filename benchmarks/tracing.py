"""Counts, with strace, the calls that a command and its children make on the store."""

from pathlib import Path
from typing import NamedTuple

_SCHEDULER_COMMANDS = ("squeue", "sbatch", "scontrol", "scancel", "sacct", "sinfo")


class Calls(NamedTuple):
    """A trace holds this many calls on the store and of the scheduler's commands."""

    store: int  # file system calls that name it
    scheduler: int


def traced(trace: Path) -> list[str]:
    """Return the words to put before a command. Only the calls that take a path are slowed."""
    return ["strace", "-f", "--seccomp-bpf", "-qq", "-s4096", "-e", "trace=%file", "-o", str(trace)]


def calls_in(trace: Path, start: int = 0) -> Calls:
    """Count the calls in a trace from the byte `start` on."""
    lines = trace.read_bytes()[start:].decode(errors="replace").splitlines()
    programs = [line for line in lines if "execve(" in line and "ENOENT" not in line]
    return Calls(
        sum("/.swath" in line for line in lines),
        sum(line.split('"')[1].endswith(_SCHEDULER_COMMANDS) for line in programs),
    )
