"""Defines a scheduler's command and its reply, and runs commands on this machine."""

import errno
import math
import os
import re
import shlex
import time
from collections.abc import Mapping
from typing import Protocol

from msgspec import Struct

from swath.model.errors import SchedulerBusy, SchedulerError, SchedulerUnclear
from swath.model.faults import describe_fault
from swath.model.units import format_time
from swath.transport import child

DEFAULT_TIMEOUT_SECONDS = 120.0
_LEAST_PATIENCE_SECONDS = 10.0
_OUT_OF_PROCESSES = re.compile(r"(pthread_create|fork)\b.*temporarily unavailable")
Arguments = tuple[list[str], str, dict[str, str], tuple[str, ...], float, str]  # of `child.run`


class NoSuchProgram(SchedulerError):
    """A command's program is not on the PATH, or may not be run."""

    def __init__(self, program: str, cure: str = "") -> None:
        super().__init__(f"{program} is not on the PATH. {cure}".strip())
        self.program = program


class Command(Struct, frozen=True):
    """A command is one call of a scheduler's program, with its input and environment."""

    words: list[str]
    stdin: str = ""
    set_variables: Mapping[str, str] = {}
    unset_prefixes: tuple[str, ...] = ()  # of the caller's variables that would change its meaning
    repeatable: bool = False  # it may run again if its answer is lost, as a query or a cancel may
    most_seconds: float = math.inf  # for an answer that one can do without
    # A pattern for the line on standard error after which it sleeps for a second, and tries again.
    # It is then stopped in its sleep, and counts as having failed.
    stop_at: str = ""

    def __str__(self) -> str:
        return shlex.join(self.words)


class Reply(Struct, frozen=True):
    """A reply holds the exit code and the output of a command that ran to its end."""

    exit_code: int
    stdout: str
    stderr: str

    @property
    def complaint(self) -> str:
        text = self.stderr.strip() or self.stdout.strip()
        return text or f"exit status {self.exit_code}, with no message"


class Transport(Protocol):
    """A transport runs a backend's commands, wherever the scheduler is."""

    def run(self, command: Command) -> Reply:
        """Run a command. Raise SchedulerUnclear if no answer comes, or NoSuchProgram."""


class Shell:
    """Runs commands on this machine with a time-out, and turns each ending into a reply or error.

    A subclass that runs them elsewhere overrides `_run` and `_missing`.
    """

    def __init__(self, timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS) -> None:
        self._timeout_seconds = timeout_seconds
        self._made_at = time.monotonic()
        self._failing_since: dict[str, float] = {}  # by program

    def run(self, command: Command) -> Reply:
        program = command.words[0]
        try:
            exit_code, stdout, stderr = self._run(command)
        except (FileNotFoundError, PermissionError):
            raise self._missing(program) from None
        except OSError as error:
            raise self._not_started(program, error) from None
        if exit_code and _OUT_OF_PROCESSES.search(stderr):
            refusal = self._not_started(program, OSError(errno.EAGAIN, os.strerror(errno.EAGAIN)))
            if isinstance(refusal, SchedulerError):  # until then, the backend reads the reply
                raise refusal
        else:
            self._failing_since.pop(program, None)
        if exit_code is None:
            waited = format_time(min(self._timeout_seconds, command.most_seconds))
            raise SchedulerUnclear(f"{program} gave no answer in {waited}")
        if exit_code < 0:
            raise SchedulerUnclear(f"{program} was killed by signal {-exit_code}")
        return Reply(exit_code, stdout, stderr)

    def _not_started(self, program: str, error: OSError) -> SchedulerBusy | SchedulerError:
        """A shortage is waited out for as long as all went well before it, and no longer."""
        now = time.monotonic()
        since = self._failing_since.setdefault(program, now)
        patience = max(_LEAST_PATIENCE_SECONDS, since - self._made_at)
        refusal = SchedulerError if now - since > patience else SchedulerBusy
        return refusal(f"cannot start {program}: {describe_fault(error) or error}")

    def _arguments(self, command: Command) -> Arguments:
        variables, unset = dict(command.set_variables), command.unset_prefixes
        seconds = min(self._timeout_seconds, command.most_seconds)
        return command.words, command.stdin, variables, unset, seconds, command.stop_at

    def _run(self, command: Command) -> tuple[int | None, str, str]:
        return child.run(*self._arguments(command))

    def _missing(self, program: str) -> NoSuchProgram:
        return NoSuchProgram(
            program,
            "Run swath on a login node of the cluster or name one with --host, "
            "or load the scheduler's module first.",
        )
