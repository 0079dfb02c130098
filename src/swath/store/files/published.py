"""Keeps the store's record of the files that were published from it.

It is how a later run tells its own earlier copies from the user's files. Each run that publishes
something new appends to one file of its own. An entry that is lost only makes swath more careful.

A project's own files are written down as they count in keys, so the record moves with it.
"""

import os
import threading
import time
from contextlib import suppress

import msgspec

from swath.formats import frames
from swath.model.project import UNMOVED, Project
from swath.model.tasks import Published
from swath.store.volumes.volume import Volume

FOLDER = "published"
_SALT = 0x50554231
_MOST_UNWRITTEN = 5000
_LONGEST_WAIT_SECONDS = 30.0

_Row = tuple[bytes, bytes, str, int, str]  # a place, then the fields of `Published`


class PublishedLog:
    """Implements `model.tasks.PublishedFiles`. It reads the record only when it is first asked."""

    def __init__(self, volume: Volume, project: Project = UNMOVED) -> None:
        self.is_read_only = False  # in a dry run, which forgets what it adds
        self._project = project
        self._volume = volume
        self._path: str | None = None
        self._unwritten: list[_Row] = []
        self._written_at = time.monotonic()
        self._by_place: dict[str, Published] | None = None
        self._in_folders: dict[str, set[str]] = {}  # the places below each published folder
        self._lock = threading.RLock()

    def at(self, place: str) -> Published | None:
        with self._lock:
            return self._known().get(place)

    def below(self, output: str) -> dict[str, Published]:
        with self._lock:
            known = self._known()
            places = sorted(self._in_folders.get(output, ()))
            return {place: known[place] for place in places if known[place].output == output}

    def add(self, place: str, entry: Published) -> None:
        with self._lock:
            if self._by_place is not None:
                if self._by_place.get(place) == entry:
                    return
                self._note(place, entry)
            where, output = (os.fsencode(self._project.in_key(e)) for e in (place, entry.output))
            self._unwritten.append((where, output, *entry[1:]))
            is_late = time.monotonic() - self._written_at > _LONGEST_WAIT_SECONDS
            if is_late or len(self._unwritten) >= _MOST_UNWRITTEN:
                self.flush()

    def flush(self) -> None:
        with self._lock:
            rows, self._unwritten, self._written_at = self._unwritten, [], time.monotonic()
            if not rows or self.is_read_only:
                return
            if not self._path:
                self._volume.make_folder(FOLDER)
                # Names give the order, so follow one from a clock that is ahead.
                names = (name[:20] for name in self._volume.list(FOLDER) if name[:20].isdecimal())
                turn = max(time.time_ns(), int(max(names, default=0)) + 1)
                self._path = f"{FOLDER}/{turn:020}-{os.urandom(4).hex()}"
            body = frames.frame(msgspec.msgpack.encode(rows), _SALT)
            self._volume.append(self._path, [body], sync=False)

    def _known(self) -> dict[str, Published]:
        if self._by_place is None:
            self.flush()
            self._by_place = {}
            for name in self._volume.list(FOLDER):
                for _, body in frames.scan(self._volume.read(f"{FOLDER}/{name}"), _SALT):
                    with suppress(msgspec.DecodeError):
                        for place, output, *rest in msgspec.msgpack.decode(body, type=list[_Row]):
                            entry = Published._make((self._today(output), *rest))
                            self._note(self._today(place), entry)
        return self._by_place

    def _today(self, place: bytes) -> str:
        return self._project.from_key(os.fsdecode(place))

    def _note(self, place: str, entry: Published) -> None:
        assert self._by_place is not None
        self._by_place[place] = entry
        if place != entry.output:
            self._in_folders.setdefault(entry.output, set()).add(place)
