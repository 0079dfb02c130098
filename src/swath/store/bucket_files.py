"""The real files of a store in a bucket."""

import os
from collections.abc import Sequence

from swath.buckets import is_url, transfer
from swath.buckets.bucket import resolve
from swath.formats.spec import Item
from swath.model.units import MIB
from swath.store.bucket import BucketVolume
from swath.store.far_files import FarFiles
from swath.store.files import FolderFiles, home_of
from swath.store.parcels import Member, size_of

_NOTABLE_BYTES = 256 * MIB


class BucketFiles(FarFiles):
    def __init__(self, volume: BucketVolume, desk: FolderFiles, *, nodes_see_us: bool) -> None:
        super().__init__(volume, volume.url, desk)
        self._nodes_see_us = nodes_see_us

    def exists(self, path: str) -> bool:
        with self._explained(f"look for {path} in"):
            try:
                return bool(transfer.members(self._volume.locate(path)))
            except FileNotFoundError:
                return False

    def locate(self, path: str) -> str:
        return path if is_url(path) or os.path.isabs(path) else self._volume.locate(path)

    def for_task(self, item: Item) -> Item:
        return item if self._nodes_see_us else super().for_task(item)

    def _put(self, source: str, members: Sequence[Member], state: bytes) -> str:
        path = home_of(state, "input")
        bucket, key = resolve(self._volume.locate(path))
        whole = f"{key}.whole" if os.path.isdir(source) else key  # a folder arrives file by file
        if not bucket.find(whole):
            if (size := size_of(members)) >= _NOTABLE_BYTES:
                bucket.say(f"copying {source} ({size // MIB:,} MiB) to the store.")
            transfer.upload(source, self._volume.locate(path), names=_object_names(members))
            if whole != key:
                bucket.write(whole, b"")
        return path


def _object_names(members: Sequence[Member]) -> list[str]:
    """Each file, and a mark in each empty folder."""
    filled = {os.path.dirname(name) for name, *_ in members if name}
    return [
        os.path.join(name, transfer.EMPTY) if size is None else name
        for name, size, _, _ in members
        if size is not None or name not in filled
    ]
