"""A scheduler's command, its reply, and running one on this machine with a time-out."""

import errno
import os
import re
import shlex
import time
from abc import ABC, abstractmethod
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
Arguments = tuple[list[str], str, dict[str, str], tuple[str, ...], float]  # of `child.run`


class NoSuchProgram(SchedulerError):
    def __init__(self, program: str, cure: str = "") -> None:
        super().__init__(f"{program} is not on the PATH. {cure}".strip())
        self.program = program


class Command(Struct, frozen=True):
    words: list[str]
    stdin: str = ""
    set_variables: Mapping[str, str] = {}
    unset_prefixes: tuple[str, ...] = ()  # of the caller's variables that would change its meaning
    repeatable: bool = False  # it may run again if its answer is lost, as a query or a cancel may

    def __str__(self) -> str:
        return shlex.join(self.words)


class Reply(Struct, frozen=True):
    exit_code: int
    stdout: str
    stderr: str

    @property
    def complaint(self) -> str:
        text = self.stderr.strip() or self.stdout.strip()
        return text or f"exit status {self.exit_code}, with no message"


class Transport(Protocol):
    def run(self, command: Command) -> Reply:
        """Raises SchedulerUnclear if no answer comes, and NoSuchProgram if there is none."""


class Shell(ABC):
    """What a command's end means, wherever it ran."""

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
            waited = format_time(self._timeout_seconds)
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
        return command.words, command.stdin, variables, unset, self._timeout_seconds

    @abstractmethod
    def _run(self, command: Command) -> tuple[int | None, str, str]:
        """As `child.run`."""

    @abstractmethod
    def _missing(self, program: str) -> NoSuchProgram: ...


class LocalShell(Shell):
    def _run(self, command: Command) -> tuple[int | None, str, str]:
        return child.run(*self._arguments(command))

    def _missing(self, program: str) -> NoSuchProgram:
        return NoSuchProgram(
            program,
            "Run swath on a login node of the cluster or name one with --host, "
            "or load the scheduler's module first.",
        )
