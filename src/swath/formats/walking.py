"""Goes through a folder with its links followed, but never round a circle of them."""

from __future__ import annotations

import errno
import os
import stat

# Folders that all link to each other have too many ways through them to ever finish.
_MOST_CIRCLES = 100_000

Way = tuple[str, ...]  # the real path of each folder that leads to a place, the outermost first


class Walk:
    """Keeps one search from following a link to a folder that it is already inside."""

    def __init__(self) -> None:
        self.leading_up: list[str] = []  # links that were passed over, though more lies behind them
        self._circles = 0

    def enter(self, way: Way, entry: os.DirEntry[str]) -> Way | None:
        """Return the way into a folder of `way[-1]`, or None if it is a link that leads back."""
        if not entry.is_symlink():
            return (*way, os.path.join(way[-1], entry.name))
        real = os.path.realpath(entry.path)
        if not any(is_within(folder, real) for folder in way):
            return (*way, real)
        if real not in way:
            self.leading_up.append(entry.path)
        self._circles += 1
        if self._circles > _MOST_CIRCLES:
            raise OSError(errno.ELOOP, "its links lead in too many circles", entry.path)
        return None


def members(root: str) -> dict[str, os.stat_result]:
    """Return each file and folder by its path below `root`, which itself has the path "".

    A folder comes before what it holds. Links that dangle or lead back are left out, and so is
    whatever has no bytes to copy, such as a socket.
    """
    found = {"": os.stat(root)}
    if not stat.S_ISDIR(found[""].st_mode):
        if not stat.S_ISREG(found[""].st_mode):
            raise OSError(errno.EINVAL, "it is neither a file nor a folder", root)
        return found
    walk = Walk()
    folders: list[tuple[str, Way]] = [("", (os.path.realpath(root),))]
    for folder, way in folders:
        for entry in entries(below(root, folder)):
            name = os.path.join(folder, entry.name)
            if not (status := _status(entry)):
                continue
            if stat.S_ISREG(status.st_mode):
                found[name] = status
            elif stat.S_ISDIR(status.st_mode) and (inner := walk.enter(way, entry)):
                found[name] = status
                folders.append((name, inner))
    return found


def entries(folder: str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as listing:
        return sorted(listing, key=lambda entry: entry.name)


def below(root: str, name: str) -> str:
    """Return the path of one of `members`."""
    return os.path.join(root, name) if name else root


def folders_above(name: str) -> list[str]:
    """Return the folders that a relative path lies in, the outermost first."""
    return [name[:at] for at, sign in enumerate(name) if sign == "/"]


def is_within(path: str, folder: str) -> bool:
    """Say whether `path` is `folder` or lies in it, by their spelling alone."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def _status(entry: os.DirEntry[str]) -> os.stat_result | None:
    try:
        return entry.stat()
    except OSError as error:
        if entry.is_symlink() and error.errno in (errno.ENOENT, errno.ELOOP, errno.ENOTDIR):
            return None
        raise
