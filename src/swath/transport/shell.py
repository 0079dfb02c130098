"""Runs a command on this machine, with a time-out."""

import os
import shlex
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from typing import Protocol

from msgspec import Struct

from swath.formats.environment import inherited_environment
from swath.model.errors import SchedulerBusy, SchedulerError, SchedulerUnclear
from swath.model.units import format_time

DEFAULT_TIMEOUT_SECONDS = 120.0


class NoSuchProgram(SchedulerError):
    def __init__(self, program: str) -> None:
        super().__init__(
            f"{program} is not on the PATH. Run swath on a login node of the cluster, "
            "or load the scheduler's module first."
        )
        self.program = program


class Command(Struct, frozen=True):
    words: list[str]
    stdin: str = ""
    set_variables: Mapping[str, str] = {}
    unset_prefixes: tuple[str, ...] = ()  # of the caller's variables that would change its meaning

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


class LocalShell:
    def __init__(self, timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS) -> None:
        self._timeout_seconds = timeout_seconds

    def run(self, command: Command) -> Reply:
        program = command.words[0]
        environment = {
            name: value
            for name, value in inherited_environment().items()
            if not name.startswith(command.unset_prefixes)
        }
        try:
            # In its own session, so that Ctrl-C cannot cut a submission in half.
            process = subprocess.Popen(
                command.words,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=environment | dict(command.set_variables),
                start_new_session=True,
            )
        except (FileNotFoundError, PermissionError):
            raise NoSuchProgram(program) from None
        except OSError as error:
            raise SchedulerBusy(f"cannot start {program}: {error.strerror}") from None
        with process:
            try:
                streams = process.communicate(os.fsencode(command.stdin), self._timeout_seconds)
            except subprocess.TimeoutExpired:
                waited = format_time(self._timeout_seconds)
                raise SchedulerUnclear(f"{program} gave no answer in {waited}") from None
            finally:
                if process.returncode is None:
                    with suppress(ProcessLookupError, PermissionError):
                        os.killpg(process.pid, signal.SIGKILL)
        if process.returncode < 0:
            raise SchedulerUnclear(f"{program} was killed by signal {-process.returncode}")
        return Reply(process.returncode, *(data.decode(errors="replace") for data in streams))
