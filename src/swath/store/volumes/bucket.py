"""Keeps a store's bytes in a bucket. A file is an object, or segments, or both in that order."""

import os
import sys
import tempfile
import threading
import time
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from functools import cached_property, partial
from typing import IO, NamedTuple

from swath.buckets import join, segments
from swath.buckets.bucket import PIECE_BYTES, Object, resolve
from swath.formats.walking import folders_above
from swath.model.errors import StoreError, explaining
from swath.store.volumes.page_cache import MOST_BYTES, PageCache

_BLOCK_BYTES = 4 * 1024 * 1024
_BLOCKS_AT_A_TIME = 8
_MOST_BYTES_AHEAD = MOST_BYTES // 4
_KEYS_PER_PAGE = 1000  # keys in one reply to a listing
_OVERLAP_SECONDS = 120.0  # for slow writes
_SECONDS_PER_PAGE = 10.0  # at this pace all is listed again, for what was later still
_SEGMENTS_REPEATED = 64
_SMALL_BYTES = 64 * 1024


class _Segment(NamedTuple):
    """A segment is an object that holds a file's bytes from an offset on."""

    offset: int
    size: int
    key: str
    version: str = ""  # of a whole object, which may be replaced

    def holds(self, other: "_Segment") -> bool:
        if self.key == other.key:
            return self == other
        return self.offset <= other.offset and other.offset + other.size <= self.offset + self.size


class _Span(NamedTuple):
    """A span is a range of the bytes of one object."""

    source: _Segment
    start: int
    end: int

    def blocks(self) -> Iterator["_Span"]:
        for start in range(self.start - self.start % _BLOCK_BYTES, self.end, _BLOCK_BYTES):
            yield _Span(self.source, start, min(start + _BLOCK_BYTES, self.source.size))


class _KnownFolder:
    """Remembers the segments of each file in one folder, and when they were last listed."""

    def __init__(self) -> None:
        self.files: dict[str, list[_Segment]] = {}
        self.pages = 0  # of the last listing of all segments
        self.all_listed_at = 0.0
        self.written_at: dict[str, float] = {}  # of each file, by the bucket's clock

    def add_listed(self, name: str, segment: _Segment, time: float) -> None:
        self.add(name, segment)
        self.written_at[name] = max(time, self.written_at.get(name, 0))

    def add(self, name: str, segment: _Segment) -> None:
        known = self.files.setdefault(name, [])
        at = bisect_left(known, (segment.offset,))
        if not any(each.holds(segment) for each in known[max(0, at - 1) : at + 1]):
            known[at : bisect_left(known, (segment.offset + max(segment.size, 1),))] = [segment]

    def size(self, name: str) -> int:
        known = self.files.get(name)
        return known[-1].offset + known[-1].size if known else 0


class BucketVolume:
    """Implements `Volume` on a bucket.

    Reads are answered from the latest listing, so a file with no news costs no request.
    """

    lag_seconds = 0.0
    pace_seconds = 0.5

    def __init__(self, url: str, say: Callable[[str], None] | None = None) -> None:
        self.url = join(url)
        self.bucket = resolve(self.url)[0]
        self.bucket.say = say or self.bucket.say
        self._cache = PageCache(_BLOCK_BYTES)
        self._folders: dict[str, _KnownFolder] = {}
        self._ends: dict[str, int] = {}  # of the files that are written here
        self._recent: dict[str, list[bytes]] = {}  # the latest small segments of a journal
        self._lock = threading.Lock()

    def locate(self, path: str) -> str:
        return join(self.url, path)

    def address(self) -> tuple[str, str]:
        with self._explained("reach"):
            return self.bucket.address()

    def segment_at(self, path: str, offset: int) -> str:
        """Return the path of the one object that holds what `append` wrote at this offset."""
        spans = self._spans(path, offset, 1)
        return spans[0].source.key.removeprefix(self._key("")).lstrip("/") if spans else path

    def create(self, path: str, pieces: Iterable[bytes]) -> bool:
        data = b"".join(pieces)
        with self._explained("write"):
            created = self.bucket.create(self._key(path), data)
        if created:
            self._ends[path] = len(data)
            self._recent[path] = []
        return created

    def replace(self, path: str, data: bytes) -> None:
        folder, _, name = path.rpartition("/")
        key = self._key(path)
        with self._explained("write"):
            version = self.bucket.write(key, data)
        with self._lock:
            self._folders.get(folder, _KnownFolder()).add(
                name, _Segment(0, len(data), key, version)
            )

    def append(self, path: str, pieces: Iterable[bytes], *, sync: bool) -> int:
        folder, _, name = path.rpartition("/")
        known = self._known(folder)
        offset = self._ends.get(path, known.size(name))
        with self._explained("write"), tempfile.SpooledTemporaryFile(PIECE_BYTES) as spool:
            for piece in pieces:
                spool.write(piece)
            if size := spool.tell():
                # Even if it fails, since it may have arrived. Readers get over a hole.
                self._ends[path] = offset + size
                repeated = self._repeat_recent(path, spool)
                put = partial(self.bucket.write_file, file=spool)
                key = segments.write(self.bucket, self._key(path), offset - repeated, put)
                with self._lock:
                    known.add(name, _Segment(offset - repeated, repeated + size, key))
        return offset

    def remove(self, path: str) -> None:
        folder, _, name = path.rpartition("/")
        with self._lock:
            self._folders.get(folder, _KnownFolder()).files.pop(name, None)
        self._ends.pop(path, None)
        self._recent.pop(path, None)
        with self._explained("clear"):
            self.bucket.remove(self._key(path))
            for each in self.bucket.below(self._key(f"{folder}/{segments.FOLDER}")):
                if (parsed := segments.parse(each.key)) and parsed[0] == name:
                    self.bucket.remove(each.key)

    def make_folder(self, path: str) -> None:
        """Do nothing, since a folder is only the start of its objects' keys."""

    def link(self, folder: str, targets: Mapping[str, str]) -> None:
        raise StoreError(f"{self.url} is a bucket, which has no links.")

    def remove_folder(self, path: str) -> None:
        with self._explained("clear"):
            for each in self.bucket.below(self._key(path)):
                self.bucket.remove(each.key)
        with self._lock:
            for table in (self._folders, self._ends, self._recent):
                for name in [name for name in table if f"{name}/".startswith(f"{path}/")]:
                    del table[name]

    def size(self, path: str) -> int:
        folder, _, name = path.rpartition("/")
        self.list(folder)
        return self._folders[folder].size(name)

    def measure(self, paths: Sequence[str]) -> Sequence[Sequence[int]]:
        keys = list(map(self._key, paths))
        sums = {key: [0, 0, 0] for key in keys}
        # Each folder of them is listed once, since a request brings a thousand objects.
        folders = {key.rpartition("/")[0] for key in keys} if len(keys) > 1 else keys
        with self._explained("read"), ThreadPoolExecutor(_BLOCKS_AT_A_TIME, "swath-list") as pool:
            for each in (each for found in pool.map(self.bucket.below, folders) for each in found):
                for key in sums.keys() & {each.key, *folders_above(each.key)}:
                    sums[key][0] += 1
                    sums[key][1] += each.size
        return [sums[key] for key in keys]

    def age(self, path: str) -> float | None:
        folder, _, name = path.rpartition("/")
        known = self._known(folder)
        if name not in known.written_at or not self._tells_the_time:
            return None
        return max(0.0, (self.bucket.now() or 0) - known.written_at[name])

    def read(self, path: str, offset: int = 0, size: int | None = None) -> bytes:
        spans = self._spans(path, offset, size)
        data = bytearray()
        with self._explained("read"):
            if len(spans) > 1 or (size or sys.maxsize) > _BLOCK_BYTES:
                self._fetch_ahead(spans)
            for span in spans:
                data += bytes(max(0, span.source.offset - offset - len(data)))  # a hole
                data += self._read_span(span)
        return bytes(data)

    def reread(self, path: str, offset: int, size: int) -> bytes:
        data = self.read(path, offset, size)
        if not data and self.size(path) > offset:  # another run has written it since we looked
            return self.read(path, offset, size)
        return data

    def expect(self, ranges: Iterable[tuple[str, int, int]]) -> None:
        with self._explained("read"):
            self._fetch_ahead(span for each in ranges for span in self._spans(*each))

    def close(self) -> None:
        self._cache.clear()

    @cached_property
    def _tells_the_time(self) -> bool:
        with suppress(OSError):  # the caller may only read
            if self.bucket.now() is None:
                self.bucket.write(key := self._key(f"clock-{os.urandom(4).hex()}"), b"")
                self.bucket.read_clock(key)
                self.bucket.remove(key)
        return self.bucket.now() is not None

    def _key(self, path: str) -> str:
        return resolve(self.locate(path))[1]

    def _repeat_recent(self, path: str, spool: IO[bytes]) -> int:
        """Now and then, put the segments before this one in front of it. Return their size.

        A day of heartbeats then costs a reader a few hundred requests.
        """
        if (recent := self._recent.get(path)) is None:
            return 0
        if spool.tell() > _SMALL_BYTES:
            recent.clear()
            return 0
        spool.seek(0)
        recent.append(spool.read())
        if len(recent) < _SEGMENTS_REPEATED:
            return 0
        spool.seek(0)
        spool.write(b"".join(recent))
        repeated = sum(map(len, recent[:-1]))
        recent.clear()
        return repeated

    def _known(self, folder: str) -> _KnownFolder:
        if folder not in self._folders:
            self.list(folder)
        return self._folders[folder]

    def _spans(self, path: str, offset: int, size: int | None) -> list[_Span]:
        """Return the spans that hold a range of a file."""
        folder, _, name = path.rpartition("/")
        files, end = self._known(folder).files, sys.maxsize if size is None else offset + size
        with self._lock:
            known = files.get(name, [])
            first = max(0, bisect_left(known, (offset + 1,)) - 1)
            touched = known[first : bisect_left(known, (end,))]
        return [
            _Span(each, max(0, offset - each.offset), min(each.size, end - each.offset))
            for each in touched
            if each.offset + each.size > offset
        ]

    def _read_span(self, span: _Span) -> bytes:
        """Fetch whole blocks, so that many small reads cost few requests."""
        parts = []
        for block in span.blocks():
            start, end = max(span.start, block.start), min(span.end, block.end)
            kept = self._cache.read(block.source, start, end - start)
            parts.append(kept or self._fetch(block)[start - block.start : end - block.start])
        return b"".join(parts)

    def _fetch_ahead(self, spans: Iterable[_Span]) -> None:
        """Fetch the blocks of these spans side by side, or the first ones if they are too much."""
        missing: dict[_Span, None] = {}
        room = _MOST_BYTES_AHEAD
        for block in (block for span in spans for block in span.blocks()):
            if room > 0 and not (block in missing or self._is_kept(block)):
                missing[block] = None
                room -= block.end - block.start
        if len(missing) > 1:
            with ThreadPoolExecutor(_BLOCKS_AT_A_TIME, "swath-read") as pool:
                list(pool.map(lambda block: len(self._fetch(block)), missing))

    def _is_kept(self, block: _Span) -> bool:
        return bool(self._cache.read(block.source, block.start, 1))

    def _fetch(self, block: _Span) -> bytes:
        source, start, end = block
        data = self.bucket.read(source.key, start, end - start)
        if len(data) == end - start:
            self._cache.keep(source, start, data, source.size)
        return data

    def _new_segments(self, key: str, known: _KnownFolder) -> list[Object]:
        now, after = time.monotonic(), None
        if now - known.all_listed_at < known.pages * _SECONDS_PER_PAGE:
            after = segments.key_at(
                key, max(known.written_at.values(), default=0) - _OVERLAP_SECONDS
            )
        found = self.bucket.below(f"{key}/{segments.FOLDER}", after)
        if not after:
            known.all_listed_at, known.pages = now, len(found) // _KEYS_PER_PAGE
        return found

    def _explained(self, verb: str) -> AbstractContextManager[None]:
        return explaining(f"cannot {verb} {self.url}", OSError, StoreError)

    def list(self, folder: str) -> list[str]:
        key, known = self._key(folder), self._folders.get(folder) or _KnownFolder()
        with self._explained("read"):
            objects, below = self.bucket.children(key)
            names = {each.rpartition("/")[2] for each in below}
            appended = self._new_segments(key, known) if segments.FOLDER in names else []
        with self._lock:
            known = self._folders.setdefault(folder, known)
            for each in objects:
                whole = _Segment(0, each.size, each.key, each.version)
                known.add_listed(each.key.rpartition("/")[2], whole, each.time)
            for each in appended:
                if parsed := segments.parse(each.key):
                    known.add_listed(parsed[0], _Segment(parsed[1], each.size, each.key), each.time)
            return sorted(names - {segments.FOLDER} | known.files.keys())
