"""A project that has moved, store and all, keeps the keys that it had in its first folder.

Before a path within the project enters a key, the present folder in it is replaced by the first.
That leaves the encoding of keys alone. `store.project` finds out where the project is and has been.

A task that can tell where it is must run again. So the folder's own path is not replaced, a task
that asks for real paths has them in its key, and `driver.moved_results` looks at what tasks gave.
"""

import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

_AT_THE_START = r"(?<![\w.-])"  # of a path, and not within a longer one
_GOES_INSIDE = r"(?=/(?!\.\.)[^\s/'\"])"
_AT_THE_END = r"(?![\w-]|\.\w)"  # of a name


class Project:
    """A project is the folder that holds a store. Without arguments, it has never moved."""

    def __init__(
        self,
        folders: Sequence[str] = ("",),
        former: Sequence[str] = (),
        earlier_runs: Collection[str] = (),
    ) -> None:
        """`folders` goes from its first place to its present one.

        `former` has those that no longer lead to it. `earlier_runs` has the folders, in the store,
        of the runs from before its last move.
        """
        self.first, self.folder = first, folder = folders[0], folders[-1]
        self.has_moved = first != folder
        self.former = former
        self.earlier_runs = earlier_runs
        # What is in the first folder now must not pass for the project's own.
        apart = {first: f"{first}\0"} if first in former else {}
        self.in_key = self._replacer({folder: first} | apart)
        self.from_key = self._replacer({f"{first}\0": first, first: folder})

    def folder_in_key(self, folder: str) -> str:
        """Return a folder as it counts, where that may be the project's own."""
        return self.in_key(f"{folder}/.")[:-2]

    def input_in_key(self, path: str) -> bytes:
        """Return a path as it counts beside its size and time, which tell a copy that differs."""
        if self.has_moved and f"{path}/".startswith(f"{self.folder}/"):
            path = self.first + path[len(self.folder) :]
        return os.fsencode(path)

    def now(self, path: str, run: str) -> str:
        """Return today's path of a file that a run recorded. `run` is its folder in the store."""
        if run in self.earlier_runs:
            for folder in sorted(self.former, reverse=True):
                if f"{path}/".startswith(f"{folder}/"):
                    return self.folder + path[len(folder) :]
        return path

    def was_named_in(self, data: bytes) -> bool:
        """Say whether these bytes name a former folder, as text or as a pickled `Path`."""
        for folder in map(os.fsencode, self.former):
            if b"pathlib" in data and all(part in data for part in folder.split(b"/")):
                return True
            if folder in data and re.search(re.escape(folder) + _AT_THE_END.encode(), data):
                return True
        return False

    def _replacer(self, folders: Mapping[str, str]) -> Callable[[str], str]:
        """Return what replaces these folders in the paths of a text. If two fit, the first does."""
        if not self.has_moved:
            return str
        either = "|".join(map(re.escape, folders))
        pattern = re.compile(f"{_AT_THE_START}(?:{either}){_GOES_INSIDE}")
        return partial(pattern.sub, lambda match: folders[match[0]])


UNMOVED = Project()
