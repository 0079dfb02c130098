"""Makes the one check that comes before swath moves, replaces or removes anything.

swath may move or remove only what it made: what lies in a folder of its own, or a file that it is
known to have written. It may also replace a file at an output's destination, unless that file is
an input or part of a store.

Every question is answered on resolved paths, so no link or other spelling gets round it. A path's
last part is not resolved, since replacing or removing a link leaves what it points to alone.
"""

import errno
import os
import stat
from collections import deque
from contextlib import suppress

from .walking import entries, is_within

STORE_FOLDERS = ("runs", "files", "published", "conda")
_STORE_FILES = ("store-", "runner-")  # how their names start
_MOST_LINKS = 40  # as in Linux


class Refused(OSError):
    """swath will not touch a path, since that could harm what is not its own."""

    def __init__(self, path: str, reason: str) -> None:
        super().__init__(errno.EPERM, reason, path)


class Guard:
    """Knows what swath made and what it must leave alone. Any thread may add to that."""

    def __init__(self, *own_folders: str, store: str = "") -> None:
        self._own = [_real(folder) for folder in own_folders]
        self._store = store and _real(store)
        self._store_folders = [_real(f"{store}/{name}") for name in STORE_FOLDERS if store]
        self._unresolved: deque[str] = deque()
        self._unresolved_named: dict[str, None] = {}  # many tasks name the same
        self._inputs: set[str] = set()
        self._named: set[str] = set()
        self._links: set[str] = set()  # those that an input is reached through
        self._folders: dict[str, str] = {}  # what `_follow` has found, for the inputs beside it

    def protect(self, path: str) -> None:
        """Note an input by its absolute path or URL. It is looked at only if it ever matters."""
        self._unresolved.append(path)

    def protect_named(self, path: str) -> None:
        """Note an absolute path that a task has and may read, though not as a declared input."""
        self._unresolved_named[path] = None

    def owns(self, path: str) -> bool:
        place = resolved(path)
        return any(is_within(place, folder) for folder in self._own)

    def check_new(self, place: str) -> None:
        """Raise `Refused` unless an output may be put at this resolved path."""
        folder, name = os.path.split(place)
        if any(is_within(place, each) for each in self._store_folders) or (
            folder == self._store and name.startswith(_STORE_FILES)
        ):
            raise Refused(place, "it is part of the store")

    def check_replace(self, place: str, *, is_own: bool = False) -> None:
        """Raise `Refused` unless the file at this resolved path may make way for an output.

        One that swath wrote there may go even if the folder around it is an input.
        """
        self.check_new(place)
        while self._unresolved:
            self._inputs.add(self._follow(self._unresolved.popleft()))
        if place in self._inputs or place in self._links:
            raise Refused(place, "it would replace an input")
        while self._unresolved_named:
            path = self._unresolved_named.popitem()[0]
            self._named.update((resolved(path), os.path.realpath(path)))
        if place in self._named and not is_own:
            raise Refused(place, "it would replace a file that a task names, and may have read")
        folder = place
        while not is_own and folder != (folder := os.path.dirname(folder)):
            if folder in self._inputs:
                raise Refused(place, f"it would replace a file in the input {folder}")

    def may_move(self, path: str) -> bool:
        """Say whether a path is swath's own, and neither is nor holds a link of any kind."""
        if not self.owns(path) or resolved(path) != path:
            return False
        unvisited, device = [path], os.lstat(os.path.dirname(path)).st_dev
        for each in unvisited:
            status = os.lstat(each)
            if status.st_dev != device and stat.S_ISDIR(status.st_mode):
                return False
            if stat.S_ISDIR(status.st_mode):
                unvisited += (entry.path for entry in entries(each))
            elif not stat.S_ISREG(status.st_mode) or status.st_nlink > 1:
                return False
        return True

    def remove(self, path: str) -> None:
        """Remove what swath made, but nothing that is linked or mounted in it."""
        if not self.owns(path):
            raise Refused(path, "a link leads out of swath's own folder")
        with suppress(FileNotFoundError):
            _remove(path)

    def _follow(self, path: str, depth: int = 0) -> str:
        """Return the real path, and remember each link on the way."""
        folder, name = os.path.split(path)
        if folder == path or "://" in path or depth > _MOST_LINKS:
            return path
        if folder not in self._folders:
            self._folders[folder] = self._follow(folder, depth)
        place = os.path.normpath(os.path.join(self._folders[folder], name))
        try:
            target = os.readlink(place)
        except OSError:
            return place
        self._links.add(place)
        return self._follow(os.path.join(os.path.dirname(place), target), depth + 1)


def resolved(path: str) -> str:
    """Return the path with every link before its last part resolved. A URL stays as it is."""
    folder, name = os.path.split(path)
    return os.path.normpath(os.path.join(_real(folder), name)) if "://" not in path else path


def _real(path: str) -> str:
    return path if "://" in path else os.path.realpath(path)


def _remove(root: str) -> None:
    """Remove a tree. Go on after a failure, and raise the first at the end."""
    top = os.lstat(root)
    if not stat.S_ISDIR(top.st_mode):
        os.unlink(root)
        return
    folders, failures = [(root, top)], []
    for folder, status in folders:
        try:
            if status.st_mode & stat.S_IRWXU != stat.S_IRWXU:  # a task made it read-only
                os.chmod(folder, stat.S_IRWXU)
            for entry in entries(folder):
                if not entry.is_dir(follow_symlinks=False):
                    with suppress(FileNotFoundError):
                        os.unlink(entry.path)
                elif (inner := entry.stat(follow_symlinks=False)).st_dev == top.st_dev:
                    folders.append((entry.path, inner))
        except OSError as error:
            failures.append(error)
    for folder, _ in reversed(folders):
        try:
            os.rmdir(folder)
        except OSError as error:
            failures.append(error)
    for failure in failures:
        if not isinstance(failure, FileNotFoundError):
            raise failure
