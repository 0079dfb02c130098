"""The real files of a store in a bucket."""

import os

from swath.buckets import is_url, transfer
from swath.buckets.bucket import resolve
from swath.formats.spec import Item
from swath.model.tasks import make_key
from swath.model.units import MIB
from swath.store.bucket import BucketVolume
from swath.store.far_files import FarFiles
from swath.store.files import FolderFiles, home_of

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

    def _send(self, source: str) -> str:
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
