"""Puts an output among the user's files, for publishing and for staging out alike.

Each file appears whole, by a rename. A folder is merged into one that is there, so what else that
holds is never touched.
"""

import errno
import os
import stat
from collections.abc import Callable, Sequence

from .ownership import Guard, Refused, resolved
from .spec import Copy
from .trees import copy
from .walking import below, is_within, members


class Placement:
    """Knows where each member of one output goes, and what lies there now."""

    def __init__(self, path: str, folders: dict[str, bool]) -> None:
        """`folders` says of each member, outermost first, whether it is a folder."""
        self.root = resolved(path)
        self._folders = folders
        self.look()

    def look(self) -> None:
        """Find out what lies at each place now. A link to a folder counts as that folder."""
        self.places: dict[str, str] = {}  # resolved, by member
        self.there: dict[str, os.stat_result] = {}  # by member: what lies at its place, as it is
        for name in self._folders:
            above, own = os.path.split(name)
            place = self.places[name] = f"{self.places[above]}/{own}" if name else self.root
            if name and not self.holds_folder(above):
                continue
            try:
                self.there[name] = os.lstat(place)
            except (FileNotFoundError, NotADirectoryError):
                continue
            if stat.S_ISLNK(self.there[name].st_mode) and os.path.isdir(place):
                self.places[name] = os.path.realpath(place)
                self.there[name] = os.stat(place)

    def holds_folder(self, name: str) -> bool:
        return name in self.there and stat.S_ISDIR(self.there[name].st_mode)

    def holds_file(self, name: str) -> bool:
        return name in self.there and not self.holds_folder(name)

    def new_draft(self) -> str:
        """Return a hidden path on the same filesystem, to be written and then `discard`ed."""
        is_merged = self._folders[""] and self.holds_folder("")
        folder = self.places[""] if is_merged else os.path.dirname(self.root)
        os.makedirs(folder, exist_ok=True)
        return hidden_in(folder)

    def move_in(self, draft: str, names: list[str]) -> None:
        """Move these members of the draft to their places, which the caller has checked."""
        moved = set()  # with all that they hold
        for name in names:
            if name and os.path.dirname(name) in moved:
                moved.add(name)
            elif not self.holds_folder(name):
                if self._folders[name] and name in self.there:
                    os.unlink(self.places[name])
                _move(below(draft, name), self.places[name])
                moved.add(name)
            elif not self._folders[name]:
                raise Refused(self.places[name], "a folder is there, and the output is a file")


def discard(draft: str) -> None:
    if os.path.lexists(draft):
        Guard(draft).remove(draft)


def put_in_place(path: str, write: Callable[[str], None], guard: Guard) -> None:
    """Have `write` make a file or folder, and move it to `path` once it is whole and safe."""
    guard.check_new(resolved(path))
    draft = Placement(path, {"": True}).new_draft()
    try:
        write(draft)
        folders = {name: stat.S_ISDIR(each.st_mode) for name, each in members(draft).items()}
        for name in (name for name, is_folder in folders.items() if not is_folder):
            with open(below(draft, name), "rb") as file:
                os.fsync(file.fileno())
        placement = Placement(path, folders)
        for name, place in placement.places.items():
            if placement.holds_file(name):
                guard.check_replace(place)
            else:
                guard.check_new(place)
        placement.move_in(draft, list(folders))
    finally:
        discard(draft)


def hidden_in(folder: str) -> str:
    return os.path.join(folder, f".swath-{os.urandom(6).hex()}")


def _move(source: str, place: str) -> None:
    try:
        os.replace(source, place)
    except OSError as error:
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST) and os.path.isdir(source):
            for name in os.listdir(source):  # another task has made that folder meanwhile
                _move(f"{source}/{name}", f"{place}/{name}")
        elif error.errno == errno.EXDEV:  # a link in the folder leads to another filesystem
            near = hidden_in(os.path.dirname(place))
            try:
                copy(source, near)
                os.replace(near, place)
            finally:
                discard(near)
        else:
            raise


def staging_guard(store: str, stage_in: Sequence[Copy], stage_out: Sequence[Copy]) -> Guard:
    """Return what keeps a command's outputs off the store and off its inputs.

    An input may be replaced if it is staged out under its own name, since that asks for it.
    """
    guard = Guard(store=store)
    for given in stage_in:
        names = ((given.name, made.name) for made in stage_out)
        if not any(is_within(a, b) or is_within(b, a) for a, b in names):
            guard.protect(given.place)
    return guard
