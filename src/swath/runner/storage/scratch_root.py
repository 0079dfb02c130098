"""Makes an element's own folder in scratch, and removes those that killed elements left.

    PARENT/swath-UID-HOST/element-XXXX/alive

An element holds a lock on `alive` for as long as it lives. Only elements of the same host look at
it, since a network filesystem's locks may not reach further.
"""

from __future__ import annotations

import fcntl
import os
import stat
import tempfile
from contextlib import suppress

from ...formats.ownership import Guard
from ...formats.paths import expand_path

_PREFIX = "element-"
_ALIVE = "alive"
_TRIES = 5


class ScratchRoot:
    """Holds the folder in which an element's tasks get theirs.

    It raises ValueError if `parent` is no folder's name here, and OSError if none can be made.
    """

    def __init__(self, parent: str) -> None:
        # Expanded here, since a variable such as $SLURM_TMPDIR has its value only on the node.
        self._parent = os.path.abspath(expand_path(parent) if parent else tempfile.gettempdir())
        self._lock: int | None = None
        self.make()
        for name in os.listdir(self._shared) if self._shared != self._parent else ():
            if name.startswith(_PREFIX) and f"{self._shared}/{name}" != self.path:
                _remove_if_dead(f"{self._shared}/{name}")

    def make(self) -> None:
        """Make the folder, also anew after a cleaner has removed it."""
        self._unlock()
        for tries_left in reversed(range(_TRIES)):
            os.makedirs(self._parent, exist_ok=True)
            try:
                self._shared = self._hosts_folder()
                self.path = os.path.realpath(tempfile.mkdtemp(prefix=_PREFIX, dir=self._shared))
                break
            except FileNotFoundError:  # the last element of this host has just taken it away
                if not tries_left:
                    raise
        self.guard = Guard(self.path)
        with suppress(OSError):  # where there are no locks, it never counts as dead
            draft = f"{self.path}/{_ALIVE}.new"
            self._lock = os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.rename(draft, f"{self.path}/{_ALIVE}")

    def close(self) -> None:
        self._unlock()  # first, since NFS keeps a file that is open
        with suppress(OSError):
            self.guard.remove(self.path)
            if self._shared != self._parent:
                os.rmdir(self._shared)

    def _hosts_folder(self) -> str:
        path = f"{self._parent}/swath-{os.getuid()}-{os.uname().nodename}"
        with suppress(FileExistsError):
            os.mkdir(path, 0o700)
        status = os.lstat(path)
        is_ours = stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid()
        return os.path.realpath(path) if is_ours else self._parent

    def _unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None


def _remove_if_dead(path: str) -> None:
    with suppress(OSError):
        with open(f"{path}/{_ALIVE}", "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        Guard(os.path.dirname(path)).remove(path)
