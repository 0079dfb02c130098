"""Takes one output to its destination on this machine. `buckets` does the same for a bucket."""

import os
import stat
import threading
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from typing import Protocol

from swath.flow.results import copying
from swath.formats import trees
from swath.formats.checksums import Listing, Member, checksums_of
from swath.formats.ownership import resolved
from swath.formats.placing import Placement, discard, hidden_in
from swath.formats.spec import Item
from swath.formats.walking import below, is_within
from swath.model.tasks import StoredFiles

State = tuple[int, str]  # a file's size and version
MakeWay = Callable[[Mapping[str, State | None]], None]  # by place; a folder has no state

_CHANGED = "it has changed in the store, as when a task writes to its input. Run again"

_moving = threading.Lock()  # so that what a folder's delivery has seen still holds when it acts


class Delivery(Protocol):
    """Takes one output to its destination. Places are resolved paths or URLs.

    Failures raise OSError.
    """

    root: str
    is_folder: bool
    file_places: set[str]
    states: dict[str, State]  # by place, once `write` has returned

    def write(self, make_way: MakeWay) -> bool:
        """Bring the destination up to date, and say whether that changed anything.

        It first calls `make_way` with all that it would replace.
        """

    def state_of(self, place: str) -> State | None: ...

    def remove(self, place: str) -> None: ...


class LocalDelivery:
    """Is the `Delivery` to a path on this machine. It makes a draft, and renames that."""

    def __init__(
        self, item: Item, target: str, files: StoredFiles, link: bool, stopping: threading.Event
    ) -> None:
        self._source = item.path and files.path_here(item.path)
        self._links = link and bool(item.checksums)  # without which an edit would go unseen
        self._stopping = stopping
        self._item = item
        self._files = files
        self._small: dict[str, tuple[bytes | None, bool]] = {}
        if item.packed:
            self._small = {name: (data, x) for name, data, x in trees.packed_members(item.packed)}
            folders = {name: data is None for name, (data, _) in self._small.items()}
        else:
            self._listing = listing = files.listing(item.path)
            self._item = unchanged(item, listing, files)
            folders = {name: member.size is None for name, member in listing.items()}
        self._folders = folders
        self._placement = placement = Placement(target, folders)
        self.is_folder = folders[""]
        self.root = placement.places[""]
        self.file_places = {placement.places[name] for name in folders if not folders[name]}
        self._has_waited = False
        self.states: dict[str, State] = {}

    def write(self, make_way: MakeWay) -> bool:
        placement = self._placement
        if self._has_waited:
            placement.look()
        self._has_waited = True
        if changed := bool(self._outdated(make_way)):
            draft = placement.new_draft()
            try:
                self._copy_to(draft)
                with _moving if self.is_folder else nullcontext():
                    placement.look()
                    outdated = self._outdated(make_way)
                    placement.look()  # making way may have removed a folder
                    placement.move_in(draft, outdated)
                    placement.look()
            finally:
                discard(draft)
        if self._source:
            self._change_mode(self._source)
        there = placement.there.items()
        self.states = {placement.places[n]: file_state(s) for n, s in there if not self._folders[n]}
        return changed

    def state_of(self, place: str) -> State | None:
        with suppress(OSError):
            if resolved(place) == place and stat.S_ISREG((status := os.lstat(place)).st_mode):
                return file_state(status)
        return None

    def remove(self, place: str) -> None:
        os.unlink(place)
        # The folders that this leaves empty go too, unless the output has them.
        with suppress(OSError):
            while is_within(place := os.path.dirname(place), self.root):
                if any(self._placement.places[n] == place for n, f in self._folders.items() if f):
                    return
                os.rmdir(place)

    def _outdated(self, make_way: MakeWay) -> list[str]:
        placement = self._placement
        names = [name for name in self._folders if not self._is_current(name)]
        in_the_way = {
            placement.places[name]: file_state(status) if placement.holds_file(name) else None
            for name in names
            if (status := placement.there.get(name))
        }
        make_way(in_the_way)
        return names

    def _is_current(self, name: str) -> bool:
        status = self._placement.there.get(name)
        if not status or self._folders[name]:
            return self._placement.holds_folder(name)
        if not stat.S_ISREG(status.st_mode):
            return False
        if not self._small:
            member = self._listing[name]
            return (status.st_size, status.st_mtime_ns) == (member.size, self._time_of(member))
        data, is_program = self._small[name]
        if (status.st_size, bool(status.st_mode & stat.S_IXUSR)) != (len(data or b""), is_program):
            return False
        with suppress(PermissionError), open(self._placement.places[name], "rb") as file:
            return file.read() == data
        return False

    def _time_of(self, member: Member) -> int:
        """Return when the task made a file. An object's own time is only that of its upload."""
        return (member.tag and self._item.modified_ns) or member.modified_ns

    def _copy_to(self, draft: str) -> None:
        item = self._item
        if item.packed:
            trees.unpack(item.packed, draft, item.modified_ns)
            return
        if self._source:
            trees.copy(self._source, draft, self._link_or_copy)
        else:
            self._files.copy_to(item.path, draft)
        if not self._files.confirmed(item):
            raise OSError(_CHANGED)
        for name, member in self._listing.items():
            if member.tag:
                os.utime(below(draft, name), ns=(self._time_of(member), self._time_of(member)))

    def _link_or_copy(self, source: str, target: str) -> None:
        if not (self._links and copying.link(source, target)):
            copying.copy(source, target, self._stopping)

    def _change_mode(self, source: str) -> None:
        """Turn copies that are up to date into links, or links into copies."""
        for name, status in self._placement.there.items():
            if self._folders[name] or not (self._links or status.st_nlink > 1):
                continue
            stored, place = below(source, name), self._placement.places[name]
            if os.path.samestat(status, os.stat(stored)) == self._links:
                continue
            draft = hidden_in(os.path.dirname(place))
            try:
                if not self._links:
                    copying.copy(stored, draft, self._stopping)
                elif not copying.link(stored, draft):
                    return
                os.replace(draft, place)
            finally:
                discard(draft)


def unchanged(item: Item, listing: Listing, files: StoredFiles) -> Item:
    """Return a stored output as it is now. Raise OSError if a later task has written to it."""
    if not item.checksums or checksums_of(listing, item.checksums.content) == item.checksums:
        return item
    if not (found := files.confirmed(item)):
        raise OSError(_CHANGED)
    return found


def file_state(status: os.stat_result) -> State:
    return status.st_size, str(status.st_mtime_ns)
