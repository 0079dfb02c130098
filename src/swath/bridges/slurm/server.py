"""Installs the look-alike commands, and answers them on a socket that only the user can open."""

import marshal
import os
import socketserver
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from shlex import quote
from typing import Any

from swath.bridges.slurm.commands import NAMES, answer
from swath.bridges.slurm.queue import Queue
from swath.bridges.slurm.submission import Caller
from swath.model.errors import SwathError

_LONGEST_SOCKET_PATH = 100
_LONGEST_FIRST_LINE = 120


def programs(socket_path: str) -> dict[str, bytes]:
    """Return the text of each command, by its name."""
    python, own = os.path.realpath(sys.executable), files(__package__)
    if quote(python) != python or len(python) > _LONGEST_FIRST_LINE:
        python = f"/usr/bin/env -S {quote(python)}"
    call = f"sys.exit(main({socket_path!a}, {os.uname().nodename!a}))"
    client = os.fsencode(f"#!{python} -IS\n{(own / 'client.py').read_text()}\n{call}\n")
    return dict.fromkeys(NAMES, client) | {"srun": (own / "srun.sh").read_bytes()}


@contextmanager
def serving(queue: Queue, path: str) -> Iterator[None]:
    """Answer calls at a path in a private folder, each on a thread, since one may have --wait."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            with suppress(OSError, EOFError):  # the caller has gone
                name, words, folder, variables, umask = self._receive()
                environment = {os.fsdecode(n): os.fsdecode(v) for n, v in variables.items()}
                caller = Caller(folder, environment, umask, self._read, self._show)
                status, errors = answer(queue, name, words, caller)
                self._send("exit", status, os.fsencode(errors))

        def _read(self, path: str, most: int) -> bytes | None:
            self._send("read", most, os.fsencode(path))
            data: bytes | None = self._receive()
            return data

        def _show(self, text: str) -> None:
            self._send("show", 0, os.fsencode(text))

        def _send(self, *message: str | int | bytes) -> None:
            self.wfile.write(marshal.dumps(message))

        def _receive(self) -> Any:
            return marshal.loads(marshal.load(self.rfile))  # twice, since `load` reads in bits

    class Server(socketserver.ThreadingUnixStreamServer):
        daemon_threads = True
        request_queue_size = 1024

    if len(os.fsencode(path)) > _LONGEST_SOCKET_PATH:
        raise SwathError(f"{path} is too long for a socket. Set TMPDIR to a shorter path.")
    with suppress(FileNotFoundError):
        os.remove(path)  # a dead driver's
    with Server(path, Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
            with suppress(FileNotFoundError):
                os.remove(path)
