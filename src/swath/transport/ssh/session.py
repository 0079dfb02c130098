"""Starts the agent on a login node through `ssh`, and exchanges messages with it."""

import errno
import inspect
import itertools
import json
import os
import re
import select
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from shlex import join, quote
from types import ModuleType
from typing import Any

from swath.formats import environment, paths
from swath.model import errors
from swath.model.errors import StoreError
from swath.transport import child
from swath.transport.ssh import agent, wire

_AGENT = (environment, paths, errors, child, wire, agent)  # each after those that it imports
_READY = b"swath-agent-ready\n"
_NO_PYTHON = 86
_LONGEST_LOGIN_SECONDS = 300.0
_PATIENCE_SECONDS = 2.0
_REFUSAL = re.compile(
    r"Permission denied \(|Host key verification failed|Too many authentication failures"
)
# One line with no `!`, since the account's shell may be csh. It reads the loader, and runs it.
_BOOT = (
    f"import sys; print(chr(10) + {json.dumps(_READY.decode().strip())}, flush=True); "
    "import json; loader, modules = json.loads(sys.stdin.buffer.readline()); exec(loader)"
)
_LOADER = """
import __future__, types
def module_named(name):
    if name not in sys.modules:
        sys.modules[name] = types.ModuleType(name)
        above, _, own = name.rpartition(".")
        if above:
            setattr(module_named(above), own, sys.modules[name])
    return sys.modules[name]
for name, source in modules:
    code = compile(source, name, "exec", __future__.annotations.compiler_flag)
    exec(code, vars(module_named(name)))
sys.modules["swath.transport.ssh.agent"].serve()
"""


class Dropped(Exception):
    """The connection ended before the answer came, so the call may or may not have been made."""


class NoLogin(Exception):
    """The login failed, or found no Python for the agent."""

    def __init__(self, words: str, *, lasting: bool) -> None:
        super().__init__(words)
        self.lasting = lasting  # trying again cannot help, and could lock the account


class Session:
    """A session is one `ssh` process, with the agent at its remote end. Any thread may call."""

    def __init__(
        self, ssh: Sequence[str], pythons: Sequence[str], modules: Sequence[ModuleType]
    ) -> None:
        """The first of `pythons` that is new enough runs the agent, and `modules` beside it."""
        self.is_open = True
        self._destination = ssh[-1]
        self._numbers = itertools.count()
        self._waiting: dict[int, Future[Any]] = {}
        self._sending = threading.Lock()
        self._said = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._shown = 0
        self._last_words = ""
        # It keeps the terminal, to ask for a password. But after Ctrl-C it must live to cancel.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            self._process = subprocess.Popen(
                [*ssh, remote_python(pythons, ["-c", _BOOT])],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._said,
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        assert self._process.stdin and self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout
        try:
            self._log_in(pythons)
            sources = [(each.__name__, inspect.getsource(each)) for each in (*_AGENT, *modules)]
            with suppress(OSError):  # the first call finds out
                self._requests.write(json.dumps([_LOADER, sources]).encode() + b"\n")
        except BaseException:
            self._release()
            raise
        threading.Thread(target=self._listen, name="swath-ssh", daemon=True).start()

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function in the agent. Raise the function's OSError or StoreError, or Dropped."""
        number, answer = next(self._numbers), Future[Any]()
        with self._sending:
            if not self.is_open:
                raise Dropped(self._last_words)
            self._waiting[number] = answer
            try:
                request = [number, function.__module__, function.__name__, arguments]
                wire.send(self._requests, request)
            except BaseException as error:
                self.close()  # half a request would garble the next
                if not isinstance(error, OSError):
                    self.is_open = False
                    raise
        return answer.result()

    def close(self) -> None:
        self._process.terminate()

    def _log_in(self, pythons: Sequence[str]) -> None:
        """Wait until the agent is ready, and skip what the account's start-up files print."""
        heard, give_up = b"", time.monotonic() + _LONGEST_LOGIN_SECONDS
        while not heard.endswith(_READY):
            if time.monotonic() > give_up:
                raise NoLogin("the login did not end in 5 minutes.", lasting=False)
            if not select.select([self._replies], [], [], _PATIENCE_SECONDS)[0]:
                self._show_prompts()
            elif data := os.read(self._replies.fileno(), 65536):
                heard = heard[-len(_READY) :] + data
            elif self._process.wait() == _NO_PYTHON:
                raise NoLogin(
                    f"it has no Python 3.9 or later as {' or '.join(pythons)}. "
                    "Give the path of one as python under [backend.NAME].",
                    lasting=True,
                )
            else:
                words = self._words() or f"ssh ended with status {self._process.returncode}."
                raise NoLogin(words, lasting=bool(_REFUSAL.search(words)))

    def _show_prompts(self) -> None:
        """Show what a waiting login has said, such as the address for a second factor."""
        said = os.pread(self._said.fileno(), 65536, self._shown)
        self._shown += len(said)
        with suppress(OSError):
            sys.stderr.write(said.decode(errors="replace"))
            sys.stderr.flush()

    def _words(self) -> str:
        self._said.seek(0)
        lines = self._said.read().decode(errors="replace").strip().splitlines()
        return "\n  ".join(lines[-20:])

    def _listen(self) -> None:
        with suppress(EOFError, OSError, ValueError):
            while True:
                number, kind, value = wire.receive(self._replies)
                answer = self._waiting.pop(number)
                if kind == "value":
                    answer.set_result(value)
                elif kind == "os":
                    answer.set_exception(OSError(getattr(errno, value[0], errno.EIO), *value[1:]))
                else:
                    answer.set_exception(StoreError(f"on {self._destination}: {value}"))
        self.close()
        with self._sending:
            self._last_words = self._words()
            self.is_open = False
            self._release()
        for answer in self._waiting.values():
            answer.set_exception(Dropped(self._last_words))

    def _release(self) -> None:
        self.close()
        for stream in (self._requests, self._replies, self._said):
            with suppress(OSError):
                stream.close()
        self._process.wait()


def remote_python(pythons: Sequence[str], arguments: Sequence[str]) -> str:
    """Build a command that runs Python in a login shell, where the scheduler and `module` work."""
    new_enough = "import sys; sys.exit(sys.version_info < (3, 9))"
    # In double quotes, where only variables are filled in.
    words = (re.sub(r'["`\\]|\$(?![A-Za-z_]|\{\w+\})', r"\\\g<0>", each) for each in pythons)
    choices = " ".join('"' + re.sub("^~/", "$HOME/", word) + '"' for word in words)
    script = (
        f"for python in {choices}; do "
        f'"$python" -I -S -c {quote(new_enough)} 2>/dev/null && '
        f'exec "$python" -I -S {join(arguments)}; done; exit {_NO_PYTHON}'
    )
    return f"exec bash -lc {quote(script)}"
