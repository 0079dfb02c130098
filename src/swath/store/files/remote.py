"""Handles the tasks' files for a store that is not on this machine."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from swath.formats import trees
from swath.formats.checksums import Listing, Read
from swath.formats.spec import PACKED_BYTES, Item
from swath.model.errors import StoreError
from swath.model.tasks import make_key
from swath.store.files.folder import FolderFiles, confirmed
from swath.store.files.parcels import Member, members_of
from swath.store.files.published import PublishedLog
from swath.store.volumes.volume import Volume


class RemoteFiles(ABC):
    """Sends each input to a remote store once, and fetches outputs. See `model.tasks.StoredFiles`.

    A relative path is in the store. An absolute one is on this machine.
    """

    def __init__(self, volume: Volume, name: str, cache: FolderFiles) -> None:
        """`name` is the store's, for messages. `cache` holds what is made or wanted here."""
        self.folder = cache.folder
        self.published = PublishedLog(volume)
        self._volume = volume
        self._name = name
        self._cache = cache
        self._sent: dict[str, str | None] = {}  # by the user's path; None if it was packed
        self._locks = [threading.Lock() for _ in range(64)]  # so that each is sent once

    def confirmed(self, item: Item) -> Item | None:
        with self._explained(f"look for {item.path} in"):
            try:
                return confirmed(item, self.listing(item.path), self._reader(item.path))
            except FileNotFoundError:
                return None

    @abstractmethod
    def locate(self, path: str) -> str: ...

    def path_here(self, path: str) -> str | None:
        return None

    def local_path(self, item: Item) -> str:
        return self._cache.local_path(item._replace(path=item.path and self.locate(item.path)))

    def copy_to(self, path: str, target: str) -> None:
        self._cache.copy_to(self.locate(path), target)

    def listing(self, path: str) -> Listing:
        return self._cache.listing(self.locate(path))

    def keep(self, name: str, identity: bytes, pieces: Iterable[bytes]) -> Item:
        """Keep a file on this host. If a task needs it, it is sent like any of the user's files."""
        item = self._cache.keep(name, identity, pieces)
        return item._replace(path=item.path and self._cache.locate(item.path))

    def remove(self, path: str) -> None:
        self._cache.remove(path)
        if sent := self._sent.pop(path, None):
            self._volume.remove_folder(os.path.dirname(sent))

    def read_only(self) -> "RemoteFiles":
        self.published.is_read_only = True
        self._cache = self._cache.read_only()
        return self

    def for_task(self, item: Item) -> Item:
        """Send an input to the store. A small one travels in the manifest, unless wanted twice."""
        source = item.path
        if not os.path.isabs(source):
            return item
        with self._explained(f"copy {source} to"), self._locks[hash(source) % len(self._locks)]:
            if source not in self._sent and item.length is None:
                self._sent[source] = None
                with suppress(OSError):  # `_send` reports it
                    if packed := trees.pack(source, PACKED_BYTES):
                        modified_ns = trees.last_modified_ns(source)
                        return Item(item.name, packed=packed, modified_ns=modified_ns)
            path = self._sent[source] = self._sent.get(source) or self._send(source)
        return item._replace(path=path, checksums=None)

    def _send(self, source: str) -> str:
        """Send a file and return its path, which follows from its state, so later runs find it."""
        members = members_of(source)
        return self._put(source, members, make_key(ascii((source, members)).encode()))

    @abstractmethod
    def _reader(self, path: str) -> Read: ...

    @abstractmethod
    def _put(self, source: str, members: Sequence[Member], state: bytes) -> str:
        """Copy `source` to the store, unless it is there in this state. Return its path."""

    @contextmanager
    def _explained(self, what: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            about = f"{error.filename}: " if error.filename else ""
            raise StoreError(
                f"cannot {what} {self._name}: {about}{error.strerror or error}."
            ) from None
