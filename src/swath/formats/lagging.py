"""Gets past what a host remembers of names on a network filesystem.

It may remember for a minute that a name was missing, or which folder it stood for before that was
removed and made anew. Listing the folder that holds the name has it ask the server again.

This module also travels to login nodes.
"""

import errno
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

_T = TypeVar("_T")
_STALE = (errno.ENOENT, errno.EEXIST, errno.ESTALE)
_PATIENCE_SECONDS = 5.0
_PAUSE_SECONDS = 0.25


def refresh(root: str, path: str) -> None:
    """Forget what is remembered of each name from the folder `root` down to `path`."""
    if not path.startswith(root):
        return
    folder, name = os.path.split(root.rstrip("/"))
    with suppress(OSError):
        for each in [name, *filter(None, path[len(root) :].split("/"))]:
            with suppress(PermissionError):
                if each not in os.listdir(folder):
                    return
            folder = os.path.join(folder, each)
            give_up = time.monotonic() + _PATIENCE_SECONDS
            while _is_hidden(folder) and time.monotonic() < give_up:
                time.sleep(_PAUSE_SECONDS)


def afresh(root: str, path: str, act: Callable[[], _T]) -> _T:
    """Do something with a path below `root`, and once more if a stale name may have foiled it."""
    try:
        return act()
    except OSError as error:
        if error.errno not in _STALE:
            raise
    refresh(root, path)
    return act()


def _is_hidden(path: str) -> bool:
    """Say whether a name that a listing has shown still counts as missing."""
    return not os.path.lexists(path) and os.path.basename(path) in os.listdir(os.path.dirname(path))
