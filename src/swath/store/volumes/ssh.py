"""Keeps a store's bytes in a folder of a login node."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from swath.formats import lagging, ownership, walking
from swath.model import faults
from swath.model.errors import StoreError
from swath.store.files import parcels
from swath.store.volumes import folder
from swath.store.volumes.page_cache import PageCache
from swath.transport.ssh.login import Login
from swath.transport.ssh.session import Dropped

TRAVELLING_MODULES = (faults, lagging, walking, ownership, folder, parcels)
_PIECE_BYTES = 4 * 1024 * 1024
_PAGE_BYTES = 256 * 1024
_MEASURED_AT_A_TIME = 1000
_AHEAD_BYTES = 4 * _PAGE_BYTES

Range = tuple[str, int, int]


class SshVolume:
    """Implements `Volume` over SSH. Each call is a round trip, so reads go in bulk."""

    pace_seconds = 0.0

    def __init__(self, login: Login, location: str) -> None:
        self.login = login
        self._root: str = login.call(folder.call, location, "locate", "")
        self._cache = PageCache(_PAGE_BYTES)
        self._expected: dict[Range, bytes] = {}
        self._seen_ends: dict[str, int] = {}  # where files ended when they were last read
        self._own_ends: dict[str, int] = {}  # of the files that are written here

    @cached_property
    def lag_seconds(self) -> float:
        return folder.lag_of(self._kind)

    @cached_property
    def _kind(self) -> str:
        return str(self._call("filesystem"))

    def locate(self, path: str) -> str:
        return walking.below(self._root, path)

    def create(self, path: str, pieces: Iterable[bytes]) -> bool:
        batches = _batches(pieces)
        front = next(batches)
        request = folder.call, self._root, "create", path, [front]
        try:
            created: bool = self.login.call_once(*request)
        except Dropped:  # so it may be our own
            created = self.login.call(*request) or self._fetch(path, 0, len(front) + 1) == front
        if created:
            self._own_ends[path] = len(front)
            if len(front) >= _PIECE_BYTES:
                self.append(path, batches, sync=True)
        return created

    def replace(self, path: str, data: bytes) -> None:
        self._own_ends.pop(path, None)
        self._call("replace", path, data)

    def append(self, path: str, pieces: Iterable[bytes], *, sync: bool) -> int:
        # Forgotten meanwhile, since a write that fails may leave a part of itself.
        known = self._own_ends.pop(path, None)
        start = end = self.size(path) if known is None else known
        for batch in _batches(pieces):
            self._call("write_at", path, end, batch, sync and len(batch) < _PIECE_BYTES)
            end += len(batch)
        self._own_ends[path] = end
        return start

    def remove(self, path: str) -> None:
        self._own_ends.pop(path, None)
        self._call("remove", path)

    def make_folder(self, path: str) -> None:
        self._call("make_folder", path)

    def link(self, folder: str, targets: Mapping[str, str]) -> None:
        self._call("link", folder, dict(targets))

    def remove_folder(self, path: str) -> None:
        self._call("remove_folder", path)

    def size(self, path: str) -> int:
        self._expected = {}
        return int(self._call("size", path))

    def measure(self, paths: Sequence[str]) -> Sequence[Sequence[int]]:
        starts = range(0, len(paths), _MEASURED_AT_A_TIME)
        batches = (paths[start : start + _MEASURED_AT_A_TIME] for start in starts)
        return [each for batch in batches for each in self._call("measure", batch)]

    def age(self, path: str) -> float | None:
        return self._call("age_by_dates", path) if folder.has_one_clock(self._kind) else None

    def read(self, path: str, offset: int = 0, size: int | None = None) -> bytes:
        left = sys.maxsize if size is None else size
        if (ready := self._expected.pop((path, offset, left), None)) is not None:
            return ready
        parts = []
        while left:
            parts.append(self._fetch(path, offset, min(left, _PIECE_BYTES)))
            if len(parts[-1]) < _PIECE_BYTES:
                break
            offset, left = offset + _PIECE_BYTES, left - _PIECE_BYTES
        return b"".join(parts)

    def reread(self, path: str, offset: int, size: int) -> bytes:
        data = self._cache.read(path, offset, size)
        if len(data) == size or (data and offset + len(data) == self._seen_ends.get(path)):
            return data
        within = offset % _PAGE_BYTES
        return self.read(path, offset - within, within + size + _AHEAD_BYTES)[within:][:size]

    def expect(self, ranges: Iterable[Range]) -> None:
        wanted = list(ranges)
        found = self._call("read_many", wanted, 4 * _PIECE_BYTES) if wanted else []
        self._expected = dict(zip(wanted, found, strict=False))
        for each, data in zip(wanted, found, strict=False):
            self._note(*each, data)

    def close(self) -> None:
        self._cache.clear()

    def list(self, folder: str) -> list[str]:
        self._expected = {}
        return [*self._call("list", folder)]

    def _fetch(self, path: str, offset: int, size: int) -> bytes:
        data: bytes = self._call("read", path, offset, size)
        self._note(path, offset, size, data)
        return data

    def _note(self, path: str, offset: int, size: int, data: bytes) -> None:
        self._cache.keep(path, offset, data)
        if len(data) < size:
            self._seen_ends[path] = offset + len(data)

    def _call(self, method: str, *arguments: Any) -> Any:
        """Call a method of the `Folder` on the login node."""
        try:
            return self.login.call(folder.call, self._root, method, *arguments)
        except OSError as error:
            raise StoreError(f"on {self.login.name}: {error}.") from None


def _batches(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Join pieces into batches of at least `_PIECE_BYTES`. The last is shorter, even empty."""
    batch = bytearray()
    for piece in pieces:
        batch += piece
        if len(batch) >= _PIECE_BYTES:
            yield bytes(batch)
            batch.clear()
    yield bytes(batch)
