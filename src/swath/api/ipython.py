"""This module says what IPython is doing, if this program is IPython or a Jupyter kernel."""

import sys
import time
from typing import Any

_SHUTDOWN_SECONDS = 2.0  # that Jupyter may take from its interrupt to its request to shut down


def shell() -> Any:
    """Return IPython's shell, or None."""
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return get_ipython and get_ipython()


def is_kernel() -> bool:
    return hasattr(shell(), "kernel")


def is_exiting() -> bool:
    return bool(getattr(shell(), "exit_now", False))


def interrupted_to_restart() -> bool:
    """Say whether an interrupt is the one with which Jupyter begins to restart or end a kernel."""
    give_up = time.monotonic() + _SHUTDOWN_SECONDS * is_kernel()
    while not is_exiting() and time.monotonic() < give_up:
        time.sleep(0.05)
    return is_exiting()
