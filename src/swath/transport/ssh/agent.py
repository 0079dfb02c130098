"""The agent answers swath's requests on the login node, for as long as the connection lasts.

It calls functions of the modules that were sent along. It is never installed, and like them it
needs only the standard library of Python 3.9.
"""

import errno
import json
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from swath.formats.environment import inherited_environment
from swath.formats.paths import expand_path
from swath.model.errors import StoreError, explaining
from swath.transport import child
from swath.transport.ssh import wire

_RECEIPT_CHECK_SECONDS = 0.2
_RECEIPT_LAG_SECONDS = 10.0


def serve() -> None:
    """Answer each request in a thread. One that has arrived whole is finished whatever happens."""
    signal.signal(signal.SIGHUP, lambda *_: None)
    lock = threading.Lock()

    def answer(number: int, module: str, function: str, arguments: list[Any]) -> None:
        try:
            reply = ["value", getattr(sys.modules[module], function)(*arguments)]
        except OSError as error:
            # By name, since numbers differ from system to system.
            name = errno.errorcode.get(error.errno or 0, "EIO")
            reply = ["os", [name, error.strerror or str(error), error.filename]]
        except Exception as error:
            reply = ["error", str(error) if isinstance(error, StoreError) else repr(error)]
        with lock, suppress(OSError):
            wire.send(sys.stdout.buffer, [number, *reply])

    with suppress(EOFError):
        while True:
            request = wire.receive(sys.stdin.buffer)
            try:
                threading.Thread(target=answer, args=request).start()
            except RuntimeError:  # at the limit on threads, the other requests wait
                answer(*request)


def expand(name: str, path: str) -> str:
    """Fill in `~` and the login's variables in the value of a setting that is a path."""
    with explaining(name, raised=StoreError):
        return expand_path(path)


def enter(folder: str) -> tuple[str, dict[str, str]]:
    """Change to a folder. Return its absolute path, with links kept, and the environment."""
    path = os.path.normpath(os.path.join(os.path.expanduser("~"), expand("host", folder)))
    os.chdir(path)
    os.environ["PWD"] = path
    return path, inherited_environment()


def run_once(receipt: str, *command: Any) -> Any:
    """Call `child.run`, or if asked again, even on another login node, give the first result.

    Return None if no receipt can be kept there. Nothing was run then.
    """
    try:
        descriptor = os.open(receipt, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        return _await_receipt(receipt, timeout_seconds=command[4])
    except OSError:
        return None
    try:
        result = child.run(*command)
    except OSError:
        os.close(descriptor)
        os.unlink(receipt)
        raise
    with suppress(OSError), open(descriptor, "w") as file:
        json.dump(result, file)
    return result


def discard(receipt: str) -> None:
    with suppress(OSError):
        os.unlink(receipt)


def _await_receipt(receipt: str, timeout_seconds: float) -> Any:
    give_up = time.monotonic() + timeout_seconds + _RECEIPT_LAG_SECONDS
    while time.monotonic() < give_up:
        with suppress(OSError, ValueError), open(receipt) as file:
            return json.load(file)
        time.sleep(_RECEIPT_CHECK_SECONDS)
    return None, "", ""
