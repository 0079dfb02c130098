"""All that a runner does with the store, where that is a folder the node can see.

That may be the element's own folder, which the scheduler fills before and empties afterwards.
"""

from __future__ import annotations

import errno
import os
from typing import BinaryIO


class NodeStore:
    def __init__(self, root: str, log: str) -> None:
        self.root = os.path.abspath(root)
        self._log_path = self.locate(log)
        self._log = os.open(self._log_path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)

    def locate(self, path: str) -> str:
        return os.path.join(self.root, path)

    def open(self, path: str) -> BinaryIO:
        return open(self.locate(path), "rb")

    def append_to_log(self, data: bytes) -> None:
        # Never a second write for the rest: another element's record may lie between by then.
        try:
            if os.write(self._log, data) < len(data):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        except OSError as error:
            raise OSError(error.errno, error.strerror, self._log_path) from None

    def sync_log(self) -> None:
        os.fsync(self._log)

    def remove_if_empty(self, path: str) -> None:
        if not os.path.getsize(self.locate(path)):
            os.unlink(self.locate(path))

    def keep(self, source: str, path: str) -> None:
        """Move a file or folder into the store, and return when it is safe there."""
        import shutil

        target = self.locate(path)
        if os.path.lexists(target):  # it came along with its folder
            return
        os.makedirs(self.locate(path.partition("/")[0]), 0o700, exist_ok=True)
        os.makedirs(os.path.dirname(target), exist_ok=True)
        # Links would dangle once scratch is gone, so what they point to is copied.
        if not any(map(os.path.islink, _members(source))):
            shutil.move(source, target)
        elif os.path.isdir(source):
            shutil.copytree(source, target)
        else:
            shutil.copy2(source, target)
        for member in (*_members(target), os.path.dirname(target)):
            descriptor = os.open(member, os.O_RDONLY | os.O_NONBLOCK)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def _members(path: str) -> list[str]:
    return [
        path,
        *(os.path.join(top, n) for top, dirs, files in os.walk(path) for n in dirs + files),
    ]
