"""Gives a task its folder in scratch, puts its inputs in, takes its outputs out and removes it.

An input is a link, so whatever writes to its name writes to the original. The driver keeps inputs
off the plain names of outputs. One that an output's glob fits is copied to the node instead.
"""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Collection, Sequence
from contextlib import suppress

from ...buckets import is_url
from ...formats import globs, lagging, trees
from ...formats.checksums import Checksums, Listing, checksums_of, content_of, listing_of, reader_of
from ...formats.spec import OR, PACKED_BYTES, Item, Pattern, encode_outputs
from ...formats.walking import folders_above, is_within
from ..endings import CannotStart, OutputError
from .matching import match_outputs
from .node_store import NodeStore, home_of
from .scratch_root import ScratchRoot

_MOST_FILES_CHECKED = 1000  # in a stored input; every task that takes it would look at each
_MOST_CONFIRMED = 100


class Scratch:
    """Gives each of an element's tasks its folder, and takes the outputs from there."""

    def __init__(self, parent: str, store: NodeStore, execution: int) -> None:
        self._root = ScratchRoot(parent)
        self._store = store
        self._execution = execution
        self._copies = InputCopies(self._root)
        self._folders: dict[int, str] = {}  # by running task
        # By running task: the inputs that an output fits, each with how it was at the start.
        self._exposed: dict[int, dict[str, tuple[object, Listing]]] = {}
        self._confirmed: dict[str, Checksums] = {}  # stored inputs whose times alone had changed
        # Making and removing a folder costs more than a short call, so one that stayed empty
        # serves again. Not so for tasks with outputs, which a straggler could add to.
        self._spare: list[str] = []

    def prepare(self, task: int, inputs: Sequence[Item], outputs: Sequence[Pattern] = ()) -> str:
        try:
            folder = self._folders[task] = self._new_folder(task)
            if inputs:
                self._place_inputs(task, inputs, outputs)
        except OSError as error:
            raise CannotStart(f"cannot set up the task's folder: {error}") from None
        return folder

    def pass_on(self, first: int, last: int) -> None:
        """Note that a worker has renamed a task's folder for each call of a series."""
        self._folders[last] = f"{os.path.dirname(self._folders.pop(first))}/{last}"

    def folder_of(self, task: int) -> str:
        return self._folders[task]

    def check_inputs(self, task: int, inputs: Sequence[Item]) -> None:
        """Raise `OutputError` if the task may not have read what it was given."""
        for name, (identity, before) in self._exposed.get(task, {}).items():
            path = os.path.join(self._folders[task], name)
            if _identity(path) == identity and os.path.exists(path) and _was_written(path, before):
                raise OutputError(
                    f"it wrote to its input {name!r}, whose name fits an output too. The original "
                    "is unharmed. Give the output another name."
                )
        for item in inputs:
            if item.checksums and not self._is_intact(item, item.checksums):
                raise OutputError(
                    f"its input {item.name!r} was changed in the store, by this task or another. "
                    "A task must copy an input before it writes to it. The next run makes it again."
                )

    def collect(self, task: int, inputs: Sequence[Item], patterns: Sequence[Pattern]) -> bytes:
        """Make the outputs safe, and describe them. Small ones are inside the description."""
        folder = self._folders[task]
        exposed = self._exposed.get(task, {}).items()
        replaced = {name for name, (was, _) in exposed if _identity(f"{folder}/{name}") != was}
        matches = match_outputs(folder, inputs, patterns, replaced)
        items, contents = {}, {}
        room = PACKED_BYTES
        home = home_of(self._execution, task)
        own_name = os.path.basename(home)
        lineage = patterns[0].lineage or own_name
        by_name = json.loads(lineage) if lineage.startswith("{") else None
        for name in sorted({name for names in matches for name in names}):
            source = os.path.join(folder, name)
            packed = trees.pack(source, room) or b""
            room -= len(packed)
            items[name] = Item(name, packed=packed, modified_ns=trees.last_modified_ns(source))
            if not packed:
                items[name] = items[name]._replace(path=f"{home}/{name}", lineage=lineage)
                contents[name] = content_of(listing_of(source), reader_of(source))
            if by_name:
                first = by_name.get(name, "" if packed else own_name)
                items[name] = items[name]._replace(lineage=first)
        for name, checksums in self._keep(folder, home, contents).items() if contents else ():
            items[name] = items[name]._replace(checksums=checksums)
        return encode_outputs([[items[name] for name in names] for names in matches])

    def remove(self, task: int, reusable: bool = False) -> None:
        self._copies.needs.pop(task, None)
        self._exposed.pop(task, None)
        if folder := self._folders.pop(task, None):
            try:  # `suppress` would add a twentieth to a short call
                if reusable and not os.listdir(folder) and os.access(folder, os.W_OK | os.X_OK):
                    self._spare.append(folder)
                else:
                    self._root.guard.remove(folder)
            except OSError:
                pass

    def close(self) -> None:
        self._root.close()

    def _new_folder(self, task: int) -> str:
        folder = f"{self._root.path}/{task}"
        try:
            if self._spare:
                os.rename(self._spare.pop(), folder)
            else:
                os.mkdir(folder)
        except FileNotFoundError:  # a cleaner has been at work
            self._spare.clear()
            if not os.path.isdir(self._root.path):
                self._root.make()
                self._copies = InputCopies(self._root)
            os.mkdir(folder := f"{self._root.path}/{task}")
        return folder

    def _place_inputs(self, task: int, inputs: Sequence[Item], outputs: Sequence[Pattern]) -> None:
        folder = self._folders[task]
        places = {item.name: self._store.locate(item.path) for item in inputs if item.path}
        for stored in (places[item.name] for item in inputs if item.path and item.checksums):
            if not (is_url(stored) or os.path.exists(stored)):
                lagging.refresh(self._store.locate(""), stored)
        exposed = [item for item in inputs if _is_exposed(item, places.get(item.name), outputs)]
        copied = {name: place for name, place in places.items() if is_url(place)}
        for item in exposed:
            place = item.length is None and not item.copied and places.get(item.name)
            if place and (os.path.isdir(place) or os.access(place, os.W_OK)):
                copied[item.name] = place
        if copied:
            self._copies.begin(task, copied.values())
        for item in inputs:
            target = os.path.join(folder, item.name)
            if "/" in item.name:
                os.makedirs(os.path.dirname(target), exist_ok=True)
            if item.name in copied:
                self._copies.place(copied[item.name], item, target)
            elif item.length is not None:
                trees.copy_range(places[item.name], item.start, item.length, target)
            elif item.path and item.copied:
                trees.copy(places[item.name], target)
            elif item.path:
                os.symlink(places[item.name], target)
            else:
                trees.unpack(item.packed, target, item.modified_ns)
        paths = {item.name: os.path.join(folder, item.name) for item in exposed}
        self._exposed[task] = {
            name: (_identity(path), listing_of(path)) for name, path in paths.items()
        }

    def _keep(self, folder: str, home: str, contents: dict[str, int]) -> dict[str, Checksums]:
        """Store these outputs. One that lies in another comes along with that."""
        outermost = {name: _outermost(name, contents) for name in contents}
        guard = self._root.guard
        movable = {name: guard.may_move(f"{folder}/{name}") for name in set(outermost.values())}
        # Copies first, while what their links point to is still in place.
        listings = {
            name: self._store.keep(f"{folder}/{name}", f"{home}/{name}", move=movable[name])
            for name in sorted(movable, key=lambda name: (movable[name], name))
        }
        checksums = {}
        for name, top in outermost.items():
            inner = name[len(top) + 1 :]
            listing = {
                each[len(inner) :].lstrip("/"): member
                for each, member in listings[top].items()
                if not inner or is_within(each, inner)
            }
            checksums[name] = checksums_of(listing, contents[name])
        return checksums

    def _is_intact(self, item: Item, checksums: Checksums) -> bool:
        place = self._store.locate(item.path)
        if is_url(place) or checksums.files > _MOST_FILES_CHECKED:
            return True
        try:
            now = self._confirmed.get(place, checksums).confirmed(
                listing_of(place), reader_of(place)
            )
        except OSError:
            return False
        if now and now != checksums and len(self._confirmed) < _MOST_CONFIRMED:
            self._confirmed[place] = now
        return now is not None


def _is_exposed(item: Item, place: str | None, outputs: Sequence[Pattern]) -> bool:
    """Say whether a declared output could be this input, or lie in it."""
    choices = [glob for pattern in outputs for glob in pattern.glob.split(OR)]
    if any(globs.reaches(glob, item.name, is_folder=False) for glob in choices):
        return True
    if not any(globs.reaches(glob, item.name, is_folder=True) for glob in choices):
        return False
    if place is None:
        return trees.file_bytes(item.packed) is None
    return is_url(place) or os.path.isdir(place)


def _outermost(name: str, names: Collection[str]) -> str:
    return next((each for each in folders_above(name) if each in names), name)


def _identity(path: str) -> object:
    """Return what tells a name in a folder from a new one that has taken its place."""
    try:
        return os.readlink(path) if os.path.islink(path) else os.lstat(path).st_ino
    except OSError:
        return None


def _was_written(path: str, before: Listing) -> bool:
    """Say whether it has changed. An index added beside a file, or bytecode, does not count."""
    now = listing_of(path)
    stems = {os.path.splitext(name)[0] for name, each in before.items() if each.size is not None}
    for name in (name for name in now.keys() - before.keys() if "__pycache__" not in name):
        if stems.isdisjoint(name[:at] for at, sign in enumerate(name) if sign == "."):
            return True
    return any(now.get(name) != each for name, each in before.items() if "__pycache__" not in name)


class InputCopies:
    """Copies to the node the inputs in a bucket, and those that a task might write to by accident.

    A copy is kept for as long as a running task needs it, or the one that starts next.
    """

    def __init__(self, root: ScratchRoot) -> None:
        self._root = root
        self._copies: dict[str, tuple[str, Checksums]] = {}  # paths, by the original's path or URL
        self.needs: dict[int, Collection[str]] = {}  # by running task

    def begin(self, task: int, originals: Collection[str]) -> None:
        """Note what a task needs, and remove what no running task needs any more."""
        self.needs[task] = originals
        for original in set(self._copies).difference(*self.needs.values()):
            self._drop(original)

    def place(self, original: str, item: Item, target: str) -> None:
        try:
            if item.length is None:
                (trees.copy if item.copied else os.symlink)(self._provide(original, item), target)
            else:
                from ...buckets.transfer import download_range

                download_range(original, item.start, item.length, target)
        except OSError as error:
            verb = "fetch" if is_url(original) else "copy"
            raise OSError(f"cannot {verb} {original}: {error.strerror or error}") from None

    def _provide(self, original: str, item: Item) -> str:
        if original in self._copies and not _is_intact(*self._copies[original]):
            self._drop(original)
        if original not in self._copies:
            folder = tempfile.mkdtemp(prefix="input-", dir=self._root.path)
            path = os.path.join(folder, os.path.basename(original))
            if is_url(original):
                from ...buckets.transfer import download

                download(original, path)
                if item.modified_ns:
                    trees.set_modified(path, item.modified_ns)
            else:
                trees.copy(original, path)
            self._copies[original] = path, checksums_of(listing_of(path), 0)
        return self._copies[original][0]

    def _drop(self, original: str) -> None:
        with suppress(OSError):
            self._root.guard.remove(os.path.dirname(self._copies.pop(original)[0]))


def _is_intact(path: str, checksums: Checksums) -> bool:
    with suppress(OSError):
        return checksums_of(listing_of(path), 0) == checksums
    return False
