"""Calls functions and runs a scheduler's commands on a login node."""

import os
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from hashlib import blake2b
from types import ModuleType
from typing import Any

from swath.model.errors import SchedulerUnclear, StoreError, SwathError
from swath.model.hosts import Address
from swath.model.units import format_time
from swath.transport import child
from swath.transport.private import private_folder
from swath.transport.shell import Arguments, Command, NoSuchProgram, Shell
from swath.transport.ssh import agent
from swath.transport.ssh.session import Dropped, NoLogin, Session, remote_python

_SSH_FAILED = 255
_LONGEST_OUTAGE_SECONDS = 3600.0
_LONGEST_PAUSE_SECONDS = 30.0
_MOST_DROPS_IN_ONE_CALL = 10  # then it is the call that ends the agent, and not the network
_ALWAYS = ("RequestTTY=no", "RemoteCommand=none", "ClearAllForwardings=yes", "ForwardX11=no")
_KEPT_OPEN = "5m"  # so that a series of commands asks for a second factor once
_LONGEST_SOCKET_PATH = 86  # macOS allows 103 bytes, and ssh adds 17 while it sets one up


class Login:
    """Reaches a login node over one connection, which it makes again whenever that drops."""

    def __init__(
        self,
        address: Address,
        pythons: Sequence[str],
        modules: Sequence[ModuleType],
        say: Callable[[str], None],
    ) -> None:
        """Only functions of the agent and of `modules` can be called."""
        self.name = address.destination
        self.lost: str | None = None  # why swath has given up on it
        self._address = address
        self._opening = _ssh_command(address.destination), pythons, modules
        self._say = say
        self._reopening = threading.Lock()
        self._given_up = threading.Event()
        try:
            self._session = self._open_first()
        except (NoLogin, Dropped) as error:
            raise SwathError(
                f"cannot use the host {self.name}: {error}\n"
                f"Check that `ssh {self.name} python3 -V` works."
            ) from None

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function there, and again after a drop. It must be safe to run twice."""
        for _ in range(_MOST_DROPS_IN_ONE_CALL):
            try:
                return self.call_once(function, *arguments)
            except Dropped as error:
                words = str(error)
        raise self._give_up(f"it drops again and again. {words}")

    def call_once(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Wait for a connection and call a function. Raise Dropped if no answer comes."""
        session = self._session
        if not session.is_open:
            try:
                with self._reopening:
                    if self._session is session:
                        self._session = self._reopen()
            except KeyboardInterrupt:
                raise self._give_up("you stopped waiting for it.") from None
        return self._session.call(function, *arguments)

    def run_python(self, arguments: Sequence[str]) -> int:
        """Run Python there in the foreground, with any terminal, and return its exit status."""
        (*options, dashes, destination), pythons, _ = self._opening
        terminal = ["-t"] * os.isatty(0)
        command = [*options, *terminal, dashes, destination, remote_python(pythons, arguments)]
        status = subprocess.call(command)
        if status == _SSH_FAILED:
            raise SwathError(f"the connection to {self.name} ended.")
        return status

    def _open_first(self) -> Session:
        """Connect, and retry after a drop, which shows that host and key are right."""
        try:
            return self._open()
        except Dropped:
            return self._open()

    def _open(self) -> Session:
        session = Session(*self._opening)
        try:
            self.folder, self.environment = session.call(agent.enter, self._address.folder)
        except OSError as error:
            session.close()
            cure = "Create it there, or name another after the colon."
            if self._address.folder.isdigit():
                cure = f"For a port, write ssh://{self.name}:{self._address.folder}."
            raise StoreError(
                f"cannot enter {error.filename} on {self.name}: {error.strerror}. {cure}"
            ) from None
        except StoreError:
            session.close()
            raise
        return session

    def _reopen(self) -> Session:
        if not self.lost:
            self._say(f"the connection to {self.name} dropped. Jobs go on while swath reconnects.")
        give_up_at, pause = time.monotonic() + _LONGEST_OUTAGE_SECONDS, 0.0
        while not self._given_up.wait(pause):
            try:
                session = self._open()
            except (NoLogin, Dropped) as error:
                if isinstance(error, NoLogin) and error.lasting:
                    raise self._give_up(str(error)) from None
                if time.monotonic() > give_up_at:
                    waited = format_time(_LONGEST_OUTAGE_SECONDS)
                    raise self._give_up(f"no answer in {waited}. {error}") from None
                pause = min(2 * pause or 1.0, _LONGEST_PAUSE_SECONDS)
            else:
                self._say(f"connected to {self.name} again.")
                return session
        raise self._give_up("")

    def _give_up(self, reason: str) -> StoreError:
        self.lost = self.lost or (
            f"lost the connection to {self.name}: {reason}\n"
            "Jobs that were queued go on. To take them over, give the same command again, "
            "with --resume for map and chunk."
        )
        self._given_up.set()
        return StoreError(self.lost)


class LoginShell(Shell):
    """Runs commands on a login node. A receipt keeps a submission from running twice."""

    def __init__(self, login: Login, receipts: str, timeout_seconds: float) -> None:
        """`receipts` is a folder that all login nodes see."""
        super().__init__(timeout_seconds)
        self._login = login
        self._receipts = receipts

    def _run(self, command: Command) -> tuple[int | None, str, str]:
        arguments = self._arguments(command)
        call = self._login.call if command.repeatable else self._login.call_once
        try:
            # A command with input is a submission. Any other is as cheap to doubt as a time-out.
            result = command.stdin and self._with_receipt(arguments)
            exit_code, stdout, stderr = result or call(child.run, *arguments)
        except Dropped:
            raise SchedulerUnclear(f"the connection dropped during {command.words[0]}") from None
        return exit_code, stdout, stderr

    def _with_receipt(self, arguments: Arguments) -> Any:
        receipt = f"{self._receipts}/receipt-{os.urandom(8).hex()}"
        try:
            result = self._login.call_once(agent.run_once, receipt, *arguments)
        except Dropped:
            # This receipt stays, since the first request may still be on its way.
            if result := self._login.call(agent.run_once, receipt, *arguments):
                return result
            raise
        self._login.call(agent.discard, receipt)
        return result

    def _missing(self, program: str) -> NoSuchProgram:
        cure = f"On {self._login.name}, load the scheduler's module in ~/.bash_profile."
        return NoSuchProgram(program, cure)


def _ssh_command(destination: str) -> list[str]:
    """Return the words of the `ssh` command, all but the remote one. The user's options stand."""
    listing = _configuration(destination)
    chosen = dict(line.partition(" ")[::2] for line in listing.splitlines())
    options = list(_ALWAYS)
    if chosen.get("stricthostkeychecking") in ("false", "no"):
        options.append("StrictHostKeyChecking=accept-new")  # or a changed key would pass
    if chosen.get("connecttimeout", "none") == "none":
        options.append("ConnectTimeout=20")
    if chosen.get("serveraliveinterval") == "0":  # or a dead network would go unnoticed
        options.append("ServerAliveInterval=15")
    if chosen.get("controlpath", "none") == "none":
        options += _sharing(listing)
    return ["ssh", *(f"-o{option}" for option in options), "--", destination]


def _configuration(destination: str) -> str:
    try:
        done = subprocess.run(
            ["ssh", "-G", "--", destination],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
        )
    except OSError as error:
        raise SwathError(f"cannot run ssh: {error.strerror}. Install OpenSSH's client.") from None
    if done.returncode:
        raise SwathError(f"ssh cannot use {destination}: {done.stderr.strip()}")
    return done.stdout


def _sharing(configuration: str) -> list[str]:
    name = blake2b(f"{os.uname().nodename} {configuration}".encode(), digest_size=6).hexdigest()
    path = f"{private_folder()}/ssh-{name}"
    if len(os.fsencode(path)) > _LONGEST_SOCKET_PATH or set(path) & set('"\\%$'):
        return []
    return ["ControlMaster=auto", f'ControlPath="{path}"', f"ControlPersist={_KEPT_OPEN}"]
