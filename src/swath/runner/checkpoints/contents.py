"""Looks at a checkpoint's folder and copies it. Links stay links, and times and modes are kept."""

from __future__ import annotations

import errno
import os
import stat
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

_CACHE_SECONDS = 65.0
_FILES_AT_A_TIME = 4
_LARGE_BYTES = 8 * 1024 * 1024
_TICK_SECONDS = 0.02  # two writes that are closer than this may leave a file with the same time


class Stamp(NamedTuple):
    """A stamp tells one version of a file, link or folder from the next."""

    mode: int
    size: int = 0
    modified_ns: int = 0
    inode: int = 0
    target: str = ""  # of a link


Contents = dict[str, Stamp]  # by relative path; a folder comes before what it holds


def contents_of(root: str) -> Contents:
    found: Contents = {}
    folders = [""]
    for folder in folders:
        for name in _names_in(root, folder):
            path = os.path.join(root, name)
            with suppress(FileNotFoundError):
                status = os.lstat(path)
                if stat.S_ISDIR(mode := status.st_mode):
                    found[name] = Stamp(mode)
                    folders.append(name)
                elif stat.S_ISLNK(mode):
                    found[name] = Stamp(mode, target=os.readlink(path))
                elif stat.S_ISREG(mode):
                    found[name] = Stamp(mode, status.st_size, status.st_mtime_ns, status.st_ino)
    return found


def refresh(root: str, seen_before: Iterable[str] = ()) -> None:
    """Make this host forget what it has cached of a folder that other hosts have written to."""
    folders, give_up = [""], time.monotonic() + _CACHE_SECONDS
    for folder in folders:
        # No look-up helps where a client remembers by itself that a name was missing.
        while any(map(_is_missing, _looked_up(root, folder))) and time.monotonic() < give_up:
            time.sleep(0.2)
        for name in _names_in(root, folder):
            path = os.path.join(root, name)
            with suppress(OSError):
                if stat.S_ISDIR(mode := os.lstat(path).st_mode):
                    folders.append(name)
                elif stat.S_ISREG(mode):  # opening it renews its size and time
                    os.close(os.open(path, os.O_RDONLY))
    for name in seen_before:
        look_up_again(os.path.join(root, name))


def look_up_again(path: str) -> None:
    """Ask for a hard link to a folder. That is always refused, but only after a fresh look-up."""
    with suppress(OSError):
        os.link(os.path.dirname(path), path)


class Mirror:
    """Copies the files of a folder that may be changing, until it has them as of one moment."""

    def __init__(self, root: str, send: Callable[[str], str], *, patient: bool) -> None:
        """`send` copies the file at a path, and returns where the copy is.

        If `patient`, a large file is left for later while it is being written.
        """
        self._patient = patient
        self.copies: dict[str, tuple[Stamp, str]] = {}
        self._root = root
        self._send = send

    def catch_up(self, rounds: int) -> tuple[Contents, bool]:
        """Return the contents at the last round, and whether they stood still during it.

        Each round copies only what is new, so a small busy file does not hold up a large one.
        """
        after = contents_of(self._root)
        while True:
            before, rounds = after, rounds - 1
            time.sleep(_TICK_SECONDS)
            _for_each(self._copy, [each for each in _files(before) if not self._has(*each)])
            after = contents_of(self._root)
            if (still := before == after and self.has_all(before)) or rounds <= 0:
                return before, still

    def has_all(self, contents: Contents) -> bool:
        return all(self._has(*each) for each in _files(contents))

    def places(self, contents: Contents) -> dict[str, str]:
        return {name: self.copies[name][1] for name, _ in _files(contents)}

    def _has(self, name: str, stamp: Stamp) -> bool:
        return name in self.copies and self.copies[name][0] == stamp

    def _copy(self, name: str, stamp: Stamp) -> None:
        path = os.path.join(self._root, name)
        with suppress(FileNotFoundError):
            can_wait = self._patient and stamp.size > _LARGE_BYTES
            if not can_wait or os.lstat(path).st_mtime_ns == stamp.modified_ns:
                self.copies[name] = stamp, self._send(path)


def build(root: str, contents: Mapping[str, Stamp], fetch: Callable[[str, str], object]) -> None:
    """Make a new folder with these contents. `fetch` puts the file of a name at a path."""

    def make_file(name: str, stamp: Stamp) -> None:
        fetch(name, path := os.path.join(root, name))
        os.utime(path, ns=(stamp.modified_ns, stamp.modified_ns))
        os.chmod(path, stat.S_IMODE(stamp.mode))

    os.makedirs(root)
    folders = [name for name, stamp in contents.items() if stat.S_ISDIR(stamp.mode)]
    for name in folders:
        os.mkdir(os.path.join(root, name))
    _for_each(make_file, _files(contents))
    for name, stamp in contents.items():
        if stamp.target:
            os.symlink(stamp.target, os.path.join(root, name))
    for name in reversed(folders):
        os.chmod(os.path.join(root, name), stat.S_IMODE(contents[name].mode))


def _looked_up(root: str, folder: str) -> list[str]:
    paths = [os.path.join(root, name) for name in _names_in(root, folder)]
    for path in paths:
        look_up_again(path)
    return paths


def _is_missing(path: str) -> bool:
    try:
        os.lstat(path)
    except OSError as error:
        return error.errno in (errno.ENOENT, errno.ESTALE)
    return False


def _names_in(root: str, folder: str) -> list[str]:
    try:
        names = os.listdir(os.path.join(root, folder))
    except (FileNotFoundError, NotADirectoryError):
        return []
    # NFS gives such a name to a file that was removed while it was open.
    return [os.path.join(folder, name) for name in names if not name.startswith(".nfs")]


def _files(contents: Mapping[str, Stamp]) -> list[tuple[str, Stamp]]:
    return [(name, stamp) for name, stamp in contents.items() if stat.S_ISREG(stamp.mode)]


def _for_each(act: Callable[[str, Stamp], None], files: list[tuple[str, Stamp]]) -> None:
    with ThreadPoolExecutor(_FILES_AT_A_TIME, "swath-checkpoint") as pool:
        list(pool.map(lambda each: act(*each), files))
