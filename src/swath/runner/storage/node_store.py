"""Does all that a runner does with the store, for a folder that the node sees."""

from __future__ import annotations

import errno
import os
import time
from contextlib import suppress
from typing import TYPE_CHECKING, BinaryIO

from ...buckets import is_url
from ...formats import receipts
from ...formats.manifest import Header

if TYPE_CHECKING:
    from ...formats.checksums import Listing

_SYNC_SECONDS = 3.0


class NodeStore:
    """A runner reaches the store only through these methods, whose failures raise OSError.

    The store is a shared folder, or the element's own, which the scheduler transfers. `BucketStore`
    overrides them for a bucket. Paths are relative to the store, or absolute, or URLs.
    """

    batches = False  # whether the driver sees records only once they are synced

    def __init__(self, root: str, log: str = "") -> None:
        """Without a `log`, the store is only read."""
        self.root = root if is_url(root) else os.path.abspath(root)
        self.logs = os.path.dirname(log)  # the run's folder of them
        self._log_path = self.locate(log)
        self._log = _open_to_append(self._log_path) if log else -1
        self._receipts: int | None = None

    def locate(self, path: str) -> str:
        return path if is_url(path) else os.path.join(self.root, path)

    def open(self, path: str) -> BinaryIO:
        return open(self.locate(path), "rb")

    def read_news(self, path: str, offset: int) -> bytes:
        """Return a growing file from `offset` on. It may have been missing a moment ago."""
        folder, name = os.path.split(self.locate(path))
        # Opening it too soon would have this host remember that it is missing.
        if not offset and name not in os.listdir(folder):
            return b""
        with self.open(path) as file:
            file.seek(offset)
            return file.read()

    def localize(self, header: Header) -> Header:
        """Return the header with its places as this node has them."""
        python_path = list(map(self.locate, header.python_path))
        return header._replace(folder=self.locate(header.folder), python_path=python_path)

    def append_to_log(self, data: bytes) -> None:
        _append(self._log, data, self._log_path)

    def sync_time(self) -> float:
        """Return when what has just been appended should be synced, by `time.monotonic`."""
        return time.monotonic() + _SYNC_SECONDS

    def sync_log(self) -> None:
        os.fsync(self._log)
        if self._receipts is not None:
            os.fsync(self._receipts)

    def add_receipt(self, index: int) -> None:
        """Say that this task of a detached run has succeeded. It is synced with the log."""
        path = os.path.splitext(self._log_path)[0] + receipts.SUFFIX
        if self._receipts is None:
            self._receipts = _open_to_append(path)
        _append(self._receipts, receipts.encode(index), path)

    def receipts(self, logs: str) -> set[int]:
        """Return the receipts of the run that has this folder of logs."""
        if found := self._receipts_in(logs):
            return found
        from ...formats import lagging

        lagging.refresh(self.root, self.locate(logs))  # it may know a removed run by that name
        return self._receipts_in(logs)

    def _receipts_in(self, logs: str) -> set[int]:
        found: set[int] = set()
        with suppress(FileNotFoundError):  # the run has been removed
            for name in os.listdir(self.locate(logs)):
                if name.endswith(receipts.SUFFIX):
                    with self.open(f"{logs}/{name}") as file:
                        found |= receipts.decode(file.read())
        return found

    def claim(self, path: str, data: bytes) -> bool:
        """Create a file, unless it exists. Of rivals, whose `data` must differ, one gets True."""
        with suppress(FileExistsError), open(self.locate(path), "xb") as file:
            return bool(file.write(data))
        return False

    def remove_if_empty(self, path: str) -> None:
        if not os.path.getsize(self.locate(path)):
            os.unlink(self.locate(path))

    def keep(self, source: str, path: str, *, move: bool) -> Listing:
        """Put a file or folder into the store, and return its members when it is safe there."""
        from ...formats import lagging, trees
        from ...formats.checksums import listing_of
        from ...formats.walking import below, members

        target = self.locate(path)

        def make_folders() -> None:
            os.makedirs(self.locate(path.partition("/")[0]), 0o700, exist_ok=True)
            os.makedirs(os.path.dirname(target), exist_ok=True)

        lagging.afresh(self.root, os.path.dirname(target), make_folders)
        if not (move and _renamed(source, target)):
            trees.copy(source, target)
        for member in (*(below(target, name) for name in members(target)), os.path.dirname(target)):
            descriptor = os.open(member, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
        return listing_of(target)  # only now, since NFS sets a file's time when its data arrives


def home_of(execution: int, task: int) -> str:
    """Return the folder for a task's files. Each execution of its element has another."""
    return f"files/{(execution + task) % 256:02x}/{execution:016x}-{task}"


def _renamed(source: str, target: str) -> bool:
    with suppress(OSError):  # another filesystem, or a folder that the task made read-only
        os.rename(source, target)
        return True
    return False


def _open_to_append(path: str) -> int:
    return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)


def _append(descriptor: int, data: bytes, path: str) -> None:
    # Never a second write for the rest: another element's record may lie between by then.
    try:
        if os.write(descriptor, data) < len(data):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
