"""This module finds what a store knows of a published file, and whether the file has changed."""

import os
from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from swath.buckets import is_url
from swath.formats import trees
from swath.formats.checksums import content_of, listing_of, reader_of
from swath.formats.ownership import resolved
from swath.formats.spec import Item
from swath.formats.walking import below, folders_above
from swath.model.errors import SwathError
from swath.model.makers import Maker, maker_of
from swath.model.project import Project
from swath.store.files.published import PublishedLog
from swath.store.layout import Store


class Change(StrEnum):
    """This says how a file compares with what was published."""

    NONE = "unchanged"
    TIME = "touched"  # its time has changed, and its bytes cannot be compared
    CONTENT = "changed"
    REMOVED = "removed"


class Publication(NamedTuple):
    """A publication is a file or folder that a task's output brought to its place."""

    place: str
    output: str  # the same place, or a folder above it
    process: str
    maker: Maker | None  # which early releases did not record
    states: dict[str, tuple[int, str]]  # the size and version of each file, by its place

    def change(self, item: Item | None) -> Change:
        """Compare it with its record. Bytes are read only if they are few, or its time differs."""
        if not _state_of(self.place):
            return Change.REMOVED
        if item and item.packed and not is_url(self.place):
            return Change.NONE if all(self._hold_their_bytes(item)) else Change.CONTENT
        now = {place: _state_of(place) for place in self.states}
        if any((now[place] or [None])[0] != size for place, (size, _) in self.states.items()):
            return Change.CONTENT
        if now and now == self.states:
            return Change.NONE
        if not (item and item.checksums) or is_url(self.place):
            return Change.TIME if now else Change.NONE
        listing = listing_of(self.output)
        if content_of(listing, reader_of(self.output)) == item.checksums.content:
            return Change.NONE
        # A folder has one checksum, which does not tell which of its files differs.
        return Change.TIME if listing[""].size is None and now else Change.CONTENT

    def _hold_their_bytes(self, item: Item) -> Iterator[bool]:
        for name, data, _ in trees.packed_members(item.packed):
            place = below(self.output, name)
            if data is not None and self.place in (self.output, place):
                yield os.path.isfile(place) and _start_of(place, len(data) + 1) == data


def find_publication(store: Store, project: Project, path: str) -> Publication:
    """Look a path or URL up in the store's record. A link counts as what it leads to."""
    if not store.exists():
        raise SwathError(
            f"there is no store {store}. Change to the folder where the run began, or give --store."
        )
    published, path = PublishedLog(store.volume, project), path.rstrip("/") or path
    places = [path] if is_url(path) else [resolved(os.path.abspath(path)), os.path.realpath(path)]
    for place in places:
        entry = published.at(place)
        entries = {place: entry} if entry else published.below(place)
        output = entry.output if entry else place
        maker = maker_of(published, output)
        if process := maker.process if maker else next((e.process for e in entries.values()), ""):
            states = {each: (known.size, known.version) for each, known in entries.items()}
            return Publication(place, output, process, maker, states)
    raise SwathError(_why_unknown(published, path, places[-1], store))


def _why_unknown(published: PublishedLog, path: str, place: str, store: Store) -> str:
    if not _state_of(place):
        return f"there is no file {path}, and no run in {store} has published one."
    for folder in folders_above(place):
        if published.below(folder):
            return f"{path} lies in the published folder {folder}, but did not come with it."
    if os.path.isdir(place):
        return f"{path} is no task's output. If it holds published files, name one of those."
    return (
        f"no run in {store} has published {path}. It is your own, or was copied or renamed since, "
        "or comes from another store, which --store names."
    )


def _state_of(place: str) -> tuple[int, str] | None:
    if is_url(place):
        from swath.buckets.bucket import resolve

        bucket, key = resolve(place)
        if found := bucket.find(key):
            return found.size, found.version
        return (0, "") if any(bucket.children(key)) else None
    try:
        status = os.stat(place)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_size, str(status.st_mtime_ns)


def _start_of(path: str, size: int) -> bytes:
    with open(path, "rb") as file:
        return file.read(size)
