"""This module decides how paths in a task's globals, closures and objects enter its key.

They are no inputs: a task gets them as they are, and they need not exist. One that does counts as
an input would, unless the code only writes to it.
"""

import glob
import os
import re
from bisect import bisect
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from itertools import takewhile
from typing import Any

from swath.flow.keys.clues import HeldText
from swath.flow.keys.path_uses import ACCESS, Field, PathUses, TailPiece, Use
from swath.flow.keys.project import Listings, is_software, workflow_files
from swath.model.project import Project

_PLACEHOLDER = re.compile(r"\{[^{}]*\}|%(?:\(\w+\))?[\d.]*[sdif]")
_LIKE_A_PATH = re.compile(r"/|\*[._-]\w")
_BETWEEN_WORDS = re.compile(r"""[\s'";|<>]+""")


class HeldPaths:
    """Turns held paths into parts of keys.

    It serves the tasks of one process that run the same code, while the files stay as they are.
    """

    def __init__(
        self,
        states_of: Callable[[Iterable[str]], Mapping[str, bytes]],
        uses: PathUses,
        texts: list[HeldText],
        project: Project,
    ) -> None:
        self._in_key = project.input_in_key
        self._states_of = states_of
        self.uses = uses
        self._code_texts = texts + [HeldText(text, text, False) for text in uses.texts]
        self._listings = Listings()
        self._sorted = lru_cache(256)(lambda folder: sorted(self._listings.names_in(folder)))
        self._is_busy = lru_cache(256)(_is_busy)
        self._matches = lru_cache(4096)(_matches)

    def of_texts(
        self, texts: list[HeldText], shared: list[HeldText], inputs: set[str]
    ) -> list[bytes]:
        """Return the parts for the paths among `texts`, which `shared` texts may complete."""
        held = {each for each in (*texts, *shared) if each.is_path}
        read = {each for each in held if may_read(self.uses, each)}
        every = [*texts, *shared, *self._code_texts]
        own, paths = set(texts), set[str]()
        for path in read:
            use, is_own = self.uses.of(path.name), path in own
            names = every if is_own else texts
            is_mixed = Use.WRITE in use or self._is_busy(path.text)
            if is_mixed and Use.LIST not in use and os.path.isdir(path.text):
                paths.update(self._named_in(path.text, names))
            elif is_own:
                paths.update(self._starting_with(path.text))
            if Use.BESIDE in use:
                paths.update(self._named_in(os.path.dirname(path.text), names))
        outputs = {each.text for each in held if self.uses.only_writes(each.name)}
        return self._parts(paths - inputs - (outputs - {each.text for each in read}))

    def of_tails(
        self, path: str, tails: list[list[TailPiece]], arguments: Mapping[str, Any]
    ) -> list[bytes] | None:
        """Return the parts for the few files read below a folder, or None if one is absent."""
        paths = set()
        for tail in tails:
            values = {each.name: arguments.get(each.name) for each in tail if type(each) is Field}
            if not all(isinstance(each, str | int | float) for each in values.values()):
                return None
            try:
                texts = (e if isinstance(e, str) else format(values[e.name], e.spec) for e in tail)
                paths.add(os.path.normpath(path + "".join(texts)))
            except ValueError:
                return None
        if any(map(self._is_busy, paths)):
            return None
        parts = self._parts(paths)
        return parts if len(parts) == len(paths) else None

    def of_script(
        self, named: Iterable[str], written: Collection[str], counted: Collection[str]
    ) -> list[bytes]:
        """Return the parts for a script's paths, in which `*` stands for what is not known."""
        paths = set()
        for each in named:
            folder, name = os.path.split(each)
            if "*" not in each:
                found = self._starting_with(each)
            else:
                found = () if name == "*" and self._is_busy(folder) else self._matches("/", each)
            for path in found:
                is_mixed = any(other.startswith(f"{path}/") for other in written)
                if not (is_mixed or _is_written(path, each, written) or self._is_busy(path)):
                    paths.add(path)
        return self._parts(paths.difference(counted))

    def _parts(self, paths: set[str]) -> list[bytes]:
        ordered = sorted(filter(_may_count, paths), key=lambda p: os.fsdecode(self._in_key(p)))
        states = self._states_of(ordered).items()
        return [self._in_key(path) + b"\0" + state for path, state in states]

    def _starting_with(self, path: str) -> Iterable[str]:
        """Return a path, and if it is not there the files whose names go on from it."""
        folder, start = os.path.split(path)
        if self._listings.may_exist(path):
            return [path]
        names = self._sorted(folder)
        later = (names[n] for n in range(bisect(names, start), len(names)))
        longer = takewhile(lambda name: name.startswith(start), later)
        return [path, *(f"{folder}/{name}" for name in longer if not name[len(start)].isalpha())]

    def _named_in(self, folder: str, texts: list[HeldText]) -> Iterator[str]:
        """Yield what the texts may name within a folder, but for what the code writes there."""
        written = [f"{folder}/{pattern}" for pattern in self._written]
        for each in texts:
            if not (each.is_path or self.uses.only_writes(each.name)):
                for pattern in self._patterns(each):
                    for path in self._matches(folder, pattern):
                        if not _is_written(path, f"{folder}/{pattern}", written):
                            yield path

    @cached_property
    def _written(self) -> list[str]:
        texts = (each for each in self._code_texts if self.uses.only_writes(each.name))
        return [pattern for each in texts for pattern in self._patterns(each)]

    def _patterns(self, text: HeldText) -> Iterator[str]:
        """Yield the relative paths that a text may stand for, with `*` for what varies."""
        use, whole = self.uses.of(text.name), _PLACEHOLDER.sub("*", text.text)
        if not use & ACCESS or "\0" in whole:
            return
        for word in {whole, *(_BETWEEN_WORDS.split(whole) if "/" in whole else ())}:
            if not any(map(str.isalnum, word)):
                if "*" in word and Use.JOINED in use:  # a number, or all that `glob` finds
                    yield word if Use.LIST in use else "[0-9]*"
            elif "*" not in word or Use.JOINED in use or _LIKE_A_PATH.search(word):
                yield from {word.strip("/"), word.removeprefix("*/").strip("/")}
                if word[0] in "._-" and "/" not in word:
                    yield f"*{word}"
                if Use.START | Use.JOINED in use:
                    yield f"{word}*"


def may_read(uses: PathUses, path: HeldText) -> bool:
    if path.owners and not uses.of(path.name, Use.NONE):  # it can only be got at through its object
        return any(Use.WHOLE in uses.of(each) for each in (*path.owners, "self"))
    return not uses.only_writes(path.name)


def _matches(folder: str, pattern: str) -> list[str]:
    if os.path.exists(path := os.path.normpath(os.path.join(folder, pattern))):
        return [path]
    if "*" not in pattern:
        return []
    return glob.glob(os.path.join(glob.escape(folder), pattern), recursive=True)


def _is_written(path: str, read_as: str, written: Iterable[str]) -> bool:
    """Say whether a written pattern fits a path more closely than the one that reads it."""
    spelt = len(read_as.replace("*", ""))
    return any(len(each.replace("*", "")) > spelt and fnmatchcase(path, each) for each in written)


def _may_count(path: str) -> bool:
    if path.endswith(".py") and os.path.realpath(path) in workflow_files():
        return False
    return not path.startswith(("/dev/", "/proc/")) or path.startswith("/dev/shm/")


def _is_busy(folder: str) -> bool:
    """Say whether a path is a folder that changes with each run, and so cannot count whole."""
    if not os.path.isdir(folder):
        return False
    inside = os.path.join(os.path.realpath(folder), "")
    busy = [os.getcwd(), os.path.expanduser("~"), *workflow_files()]
    busy += "/tmp", "/var/tmp", os.environ.get("TMPDIR", "/tmp")
    holds_busy = any(f"{os.path.realpath(each)}/".startswith(inside) for each in busy)
    return holds_busy or is_software(inside)
