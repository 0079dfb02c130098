"""Handles the tasks' files for a store in a bucket."""

import os
from collections.abc import Sequence

from swath.buckets import is_url, transfer
from swath.buckets.bucket import resolve
from swath.formats.checksums import Read, reader_of
from swath.formats.spec import Item
from swath.formats.walking import below
from swath.model.units import MIB
from swath.store.files.folder import FolderFiles, home_of
from swath.store.files.parcels import Member, size_of
from swath.store.files.remote import RemoteFiles
from swath.store.volumes.bucket import BucketVolume

_NOTABLE_BYTES = 256 * MIB


class BucketFiles(RemoteFiles):
    """Uploads the tasks' inputs to the bucket, unless the nodes see this machine's files."""

    def __init__(self, volume: BucketVolume, cache: FolderFiles, *, nodes_see_us: bool) -> None:
        super().__init__(volume, volume.url, cache)
        self._nodes_see_us = nodes_see_us

    def locate(self, path: str) -> str:
        return path if is_url(path) or os.path.isabs(path) else self._volume.locate(path)

    def for_task(self, item: Item) -> Item:
        return item if self._nodes_see_us else super().for_task(item)

    def _reader(self, path: str) -> Read:
        return reader_of(self.locate(path), transfer.open_url)

    def _put(self, source: str, members: Sequence[Member], state: bytes) -> str:
        path = home_of(state, "input")
        bucket, key = resolve(self._volume.locate(path))
        # By their sizes, since a folder arrives file by file.
        there = {(each.key, each.size) for each in bucket.below(key.rpartition("/")[0])}
        files = {(below(key, name), size) for name, size, _, _ in members if size is not None}
        if not (there and files <= there):
            if (size := size_of(members)) >= _NOTABLE_BYTES:
                bucket.say(f"copying {source} ({size // MIB:,} MiB) to the store.")
            transfer.upload(source, self._volume.locate(path))
        return path
