"""The real files of a store in a bucket. See `model.tasks.StoredFiles`."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from swath.buckets import is_url, transfer
from swath.buckets.bucket import resolve
from swath.formats import spec, trees
from swath.formats.spec import Item
from swath.model.errors import StoreError
from swath.model.tasks import make_key
from swath.model.units import MIB
from swath.store.bucket import BucketVolume
from swath.store.files import FolderFiles, home_of

_NOTABLE_BYTES = 256 * MIB


class BucketFiles:
    def __init__(self, volume: BucketVolume, desk: FolderFiles, *, nodes_see_us: bool) -> None:
        self.folder = desk.folder
        self._volume = volume
        self._desk = desk
        self._nodes_see_us = nodes_see_us
        self._sent: dict[str, str | None] = {}  # by the user's path; None if it was packed
        self._locks = [threading.Lock() for _ in range(64)]  # so that each is sent once

    def exists(self, path: str) -> bool:
        with self._explained(f"look for {path} in"):
            try:
                return bool(transfer.members(self._volume.locate(path)))
            except FileNotFoundError:
                return False

    def locate(self, path: str) -> str:
        return path if is_url(path) or os.path.isabs(path) else self._volume.locate(path)

    def local_path(self, item: Item) -> str:
        return self._desk.local_path(item._replace(path=item.path and self.locate(item.path)))

    def keep(self, name: str, identity: bytes, pieces: Iterable[bytes]) -> Item:
        """On this host, from where it is sent like any of the user's files if a task needs it."""
        item = self._desk.keep(name, identity, pieces)
        return item._replace(path=item.path and self._desk.locate(item.path))

    def remove(self, path: str) -> None:
        self._desk.remove(path)
        if sent := self._sent.pop(path, None):
            self._volume.remove_folder(os.path.dirname(sent))

    def for_task(self, item: Item) -> Item:
        """A small file travels in the manifest, unless a second task wants it too."""
        source = item.path
        if self._nodes_see_us or not os.path.isabs(source):
            return item
        with self._explained(f"copy {source} to"), self._locks[hash(source) % len(self._locks)]:
            if source not in self._sent and item.length is None:
                self._sent[source] = None
                if packed := trees.pack(source, spec.PACKED_BYTES):
                    return Item(item.name, packed=packed)
            path = self._sent[source] = self._sent.get(source) or self._send(source)
        return item._replace(path=path)

    def _send(self, source: str) -> str:
        """Named after its state, so that a later run finds it there."""
        state = []
        for name in sorted(transfer.local_members(source)):
            member = os.path.join(source, name) if name else source
            status = os.stat(member) if os.path.exists(member) else None
            state.append((name, status and (status.st_size, status.st_mtime_ns)))
        path = home_of(make_key(ascii((source, state)).encode()), "input")
        bucket, key = resolve(self._volume.locate(path))
        whole = f"{key}.whole" if os.path.isdir(source) else key  # a folder arrives file by file
        if not bucket.find(whole):
            if (size := sum(stamp[0] for _, stamp in state if stamp)) >= _NOTABLE_BYTES:
                bucket.say(f"copying {source} ({size // MIB:,} MiB) to the store.")
            transfer.upload(source, self._volume.locate(path))
            if whole != key:
                bucket.write(whole, b"")
        return path

    @contextmanager
    def _explained(self, what: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            about = f"{error.filename}: " if error.filename else ""
            raise StoreError(
                f"cannot {what} {self._volume.url}: {about}{error.strerror or error}."
            ) from None
