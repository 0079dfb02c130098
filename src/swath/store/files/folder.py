"""Handles the tasks' files for a store in a folder of the driver's host."""

import json
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain

from swath.buckets import is_url
from swath.formats import lagging, trees
from swath.formats.checksums import (
    Checksums,
    Listing,
    Read,
    checksums_of,
    content_of,
    listing_of,
    reader_of,
)
from swath.formats.spec import PACKED_BYTES, Item
from swath.model.errors import StoreError, explaining
from swath.model.project import UNMOVED, Project
from swath.model.tasks import make_key
from swath.store.files.published import PublishedLog
from swath.store.volumes.volume import Volume


class FolderFiles:
    """Finds, checks and makes the files in a store's folder. See `model.tasks.StoredFiles`.

    A remote store has one too, for its cache on this machine.
    """

    def __init__(self, volume: Volume, project: Project = UNMOVED) -> None:
        self.folder = volume.locate("")
        self.published = PublishedLog(volume, project)
        self._volume = volume

    def confirmed(self, item: Item) -> Item | None:
        path = self._volume.locate(item.path)
        try:
            return confirmed(item, self._listing_of(path), reader_of(path))
        except OSError:
            return None

    def locate(self, path: str) -> str:
        return path if is_url(path) else self._volume.locate(path)

    def path_here(self, path: str) -> str | None:
        return self.locate(path)

    def for_task(self, item: Item) -> Item:
        return item

    def local_path(self, item: Item) -> str:
        name, length = os.path.basename(item.name), item.length
        if item.packed:
            path = home_of(make_key(item.packed), name)
            if not self._holds(path, item.packed):
                self._make(path, lambda target: trees.unpack(item.packed, target, item.modified_ns))
            return self._volume.locate(path)
        if is_url(item.path):
            from swath.buckets.copies import local_copy

            with explaining(f"cannot fetch {item.path}", OSError, StoreError):
                return local_copy(item.path, name, item.start, length)
        whole = self._volume.locate(item.path)
        if whole.startswith(self.folder) and not os.path.exists(whole):
            lagging.refresh(self.folder, whole)
        if length is None:
            return whole
        state = b"%d %d %d" % (os.stat(whole).st_mtime_ns, item.start, length)
        path = home_of(make_key(os.fsencode(whole), state), name)
        self.provide(path, lambda target: trees.copy_range(whole, item.start, length, target))
        return self._volume.locate(path)

    def copy_to(self, path: str, target: str) -> None:
        if is_url(path):
            from swath.buckets import transfer

            transfer.download(path, target)
        else:
            trees.copy(self.locate(path), target)

    def listing(self, path: str) -> Listing:
        if is_url(path):
            from swath.buckets import transfer

            return transfer.listing_of(transfer.members(path))
        return self._listing_of(self.locate(path))

    def keep(self, name: str, identity: bytes, pieces: Iterable[bytes]) -> Item:
        path = home_of(identity, name)
        if found := self._provided(path):
            return found
        front, rest = b"", iter(pieces)
        while len(front) <= PACKED_BYTES:
            if (piece := next(rest, None)) is None:
                return Item(name, packed=trees.pack_bytes(front))
            front += piece

        def write(target: str) -> None:
            with open(target, "xb") as file:
                file.writelines(chain([front], rest))
                file.flush()
                os.fsync(file.fileno())

        return self.provide(path, write)

    def remove(self, path: str) -> None:
        self._volume.remove_folder(os.path.dirname(path))

    def read_only(self) -> "FolderFiles":
        from swath.store.files.read_only import ReadOnlyFiles

        return ReadOnlyFiles(self._volume, self.published)

    def provide(self, path: str, write: Callable[[str], None]) -> Item:
        """Have `write` make a file that all runs share, unless it is there and unchanged."""

        def write_with_checksums(target: str) -> None:
            write(target)
            listing = listing_of(target)
            checksums = checksums_of(listing, content_of(listing, reader_of(target)))
            with open(os.path.join(os.path.dirname(target), _record_name(path)), "x") as file:
                json.dump(checksums, file)

        if not (found := self._provided(path)):
            self._make(path, write_with_checksums)
        return found or self._provided(path) or Item(os.path.basename(path), path)

    def _listing_of(self, place: str) -> Listing:
        return lagging.afresh(self.folder, place, lambda: listing_of(place))

    def _provided(self, path: str) -> Item | None:
        folder, name = os.path.split(path)
        with suppress(ValueError, TypeError):  # it has no record
            checksums = Checksums(*json.loads(self._volume.read(f"{folder}/{_record_name(path)}")))
            return self.confirmed(Item(name, path, checksums=checksums))
        return None

    def _holds(self, path: str, packed: bytes) -> bool:
        with suppress(OSError):
            return trees.pack(self._volume.locate(path), 2 * len(packed) + 4096) == packed
        return False

    def _make(self, path: str, write: Callable[[str], None]) -> None:
        """Have `write` make a file, whose folder appears with all of it or not at all."""
        locate = self._volume.locate
        folder, name = os.path.split(path)
        draft = f"{folder}.{os.urandom(4).hex()}"
        is_in_the_way = os.path.lexists(locate(folder))  # it was found to have changed
        self._volume.make_folder(draft)
        try:
            write(locate(f"{draft}/{name}"))
            if is_in_the_way:
                self._volume.remove_folder(folder)
            os.rename(locate(draft), locate(folder))
        except OSError as error:
            if is_in_the_way or not os.path.exists(locate(path)):  # or another run was faster
                raise StoreError(f"cannot make {name} in {self.folder}: {error}.") from None
        finally:
            with suppress(StoreError):
                self._volume.remove_folder(draft)


def confirmed(item: Item, listing: Listing, read: Read) -> Item | None:
    """Return the item with its present checksums, unless they show a change."""
    if not item.checksums:
        return item
    now = item.checksums.confirmed(listing, read)
    return now and item._replace(checksums=now)


def _record_name(path: str) -> str:
    """Return the name of the file that holds a stored file's checksums. The two never clash."""
    return f".{os.path.basename(os.path.dirname(path))}"


def home_of(identity: bytes, name: str) -> str:
    """Return the path in the store for a shared file with this identity and name."""
    digest = make_key(identity, os.fsencode(name)).hex()
    return f"files/{digest[:2]}/{digest[2:]}/{name}"
