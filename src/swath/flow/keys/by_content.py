"""Knows the user's files by their content, for processes with `cache="content"`.

A hash does not enter a key. The store remembers the stamp with which each name and content was
first seen, and that stands for it from then on. So turning the setting on reruns nothing either.
"""

import os
import stat
import threading
from collections import defaultdict
from collections.abc import Iterable
from hashlib import sha256

from swath.buckets import is_url
from swath.flow.background import pieces_of
from swath.flow.files import Content, Given
from swath.flow.keys.stamps import Stamps
from swath.flow.results.contents import Produced
from swath.flow.results.deliveries import file_state
from swath.model.tasks import Published, PublishedFiles, make_key

# Among the published files, places that start so are notes.
_HASHED = "hashed:"  # and a path. It has the file's hash, with the size and time that it holds for
_FIRST_SEEN = "content:"  # and a digest of a name and content. It has the stamp for them


class ContentStamps(dict[str, bytes]):
    """Has what each input counts as, like `Stamps`. Asking for a new one may take long."""

    def __init__(self, stamps: Stamps, notes: PublishedFiles, stopping: threading.Event) -> None:
        self._stamps = stamps
        self._notes = notes
        self._stopping = stopping
        self._digests: dict[str, str] = {}  # by input
        self._first_seen: dict[str, bytes] = {}  # by digest, since a dry run leaves no notes
        self._lock = threading.Lock()
        self._busy: dict[str, threading.Lock] = defaultdict(threading.Lock)  # by path

    def __missing__(self, path: str) -> bytes:
        with self._busy[path]:
            if path not in self:
                self[path] = self._look(path)
        return self[path]

    def unknown(self, contents: Iterable[Content]) -> list[Content]:
        """Return those whose identity may take long to find."""
        return [
            each
            for each in contents
            if not (isinstance(each, Produced) or (isinstance(each, Given) and each.path in self))
        ]

    def learn(self, contents: Iterable[Content]) -> None:
        for each in contents:
            each.identity(self)

    def forget_the_changed(self) -> None:
        """Part from the results for each input that has changed, as a task may have read either."""
        for path, digest in self._digests.items():
            if not self._stamps.still_holds(path):
                self._note(_FIRST_SEEN + digest, os.urandom(16).hex())

    def _look(self, path: str) -> bytes:
        stamp = self._stamps[path]
        if is_url(path):
            return stamp
        try:
            content = self._stamps.content_of(path, self._hash)
        except OSError:  # if a task needs to read it, that will say why it cannot
            return stamp
        if not self._stamps.still_holds(path):
            return stamp
        self._digests[path] = digest = make_key(os.fsencode(os.path.basename(path)), content).hex()
        with self._lock:
            if digest not in self._first_seen:
                if not (note := self._notes.at(_FIRST_SEEN + digest)):
                    note = self._note(_FIRST_SEEN + digest, stamp.hex())
                self._first_seen[digest] = bytes.fromhex(note.process)
            return self._first_seen[digest]

    def _hash(self, path: str, status: os.stat_result) -> bytes:
        """Return what one file counts as. It is read only if its size or time is new."""
        if not stat.S_ISREG(status.st_mode):  # a pipe would lose what was read
            raise OSError(f"{path} is no plain file")
        with self._busy[_HASHED + path]:
            note = self._notes.at(_HASHED + path)
            if not (note and note[2:] == file_state(status)):
                digest = self._read(path)
                if file_state(os.stat(path)) != file_state(status):
                    raise OSError(f"{path} changed while it was read")
                note = self._note(_HASHED + path, digest, *file_state(status))
        return note.process.encode() + b"x" * bool(status.st_mode & stat.S_IXUSR)

    def _read(self, path: str) -> str:
        digest = sha256()
        for piece in pieces_of(path, self._stopping):
            digest.update(piece)
        return digest.hexdigest()

    def _note(self, place: str, text: str, size: int = 0, version: str = "") -> Published:
        self._notes.add(place, note := Published(place, text, size, version))
        return note
