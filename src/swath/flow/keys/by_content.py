"""Knows the user's files by their content, for processes with `cache="content"`.

A hash does not enter a key. The store remembers the stamp with which each name and content was
first seen, and that stands for it from then on. So turning the setting on reruns nothing either.
"""

import os
import stat
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from hashlib import sha256

from swath.buckets import is_url
from swath.flow.background import pieces_of
from swath.flow.files import Content
from swath.flow.keys.stamps import LeftOut, Stamps
from swath.flow.results.contents import Concatenation, FilePart
from swath.flow.results.deliveries import file_state
from swath.model.tasks import Published, PublishedFiles, make_key

# Among the published files, places that start so are notes.
_HASHED = "hashed:"  # and a path. It has the file's hash, with the size and time that it holds for
_FIRST_SEEN = "content:"  # and a digest of a name and content. It has the stamp for them


class Unread(Exception):
    """A key cannot be made before files have been read, which `work` does on any thread."""

    def __init__(self, work: Callable[[], None]) -> None:
        self.work = work


class ContentStamps(dict[str, bytes]):
    """Has what each input counts as, like `Stamps`. Asking for a new one may take long."""

    def __init__(self, stamps: Stamps, notes: PublishedFiles, stopping: threading.Event) -> None:
        self._stamps = stamps
        self._notes = notes
        self._stopping = stopping
        self._held: dict[tuple[str, bytes], bytes] = {}  # by path and present state
        self._unchanged: list[tuple[str, Callable[[], bool]]] = []  # a digest, and a test of it
        self._lock = threading.Lock()
        self._busy: dict[str, threading.Lock] = defaultdict(threading.Lock)  # by path

    def __missing__(self, path: str) -> bytes:
        with self._busy[path]:
            if path not in self:
                name, holds = os.path.basename(path), partial(self._stamps.still_holds, path)
                self[path] = self._first_seen(path, os.fsencode(name), self._stamps[path], holds)
        return self[path]

    def require(self, contents: Iterable[Content]) -> None:
        """Raise `Unread` unless it is known what these inputs count as."""
        unknown = [each for each in contents if not self._knows(each)]
        for each in unknown:
            each.identity(self._stamps)  # so that one which is not there is told of now

        def read() -> None:
            for each in unknown:
                each.identity(self)

        if unknown:
            raise Unread(read)

    def of_held(self, states: Mapping[str, bytes], is_left_out: LeftOut) -> dict[str, bytes]:
        """Return what these states of paths that are no inputs count as, or raise `Unread`."""
        if unknown := [each for each in states.items() if each not in self._held]:
            raise Unread(partial(self._read_held, unknown, is_left_out))
        return {path: self._held[path, state] for path, state in states.items()}

    def forget_the_changed(self) -> None:
        """Part from the results for each file that has changed, as a task may have read either."""
        for digest, is_unchanged in self._unchanged:
            if not is_unchanged():
                self._note(_FIRST_SEEN + digest, os.urandom(16).hex())

    def _knows(self, content: Content) -> bool:
        if isinstance(content, FilePart):
            return self._knows(content.whole)
        if isinstance(content, Concatenation):
            return bool(content.identity_by_content)
        return all(path in self for path in content.given_paths())

    def _read_held(self, states: Iterable[tuple[str, bytes]], is_left_out: LeftOut) -> None:
        def holds(path: str, state: bytes) -> bool:
            return self._stamps.state_of(path, is_left_out) == state

        for path, state in states:
            with self._busy[path]:
                if (path, state) not in self._held:
                    name, test = self._stamps.in_key(path), partial(holds, path, state)
                    self._held[path, state] = self._first_seen(path, name, state, test, is_left_out)

    def _first_seen(
        self,
        path: str,
        name: bytes,
        stamp: bytes,
        still_holds: Callable[[], bool],
        is_left_out: LeftOut | None = None,
    ) -> bytes:
        """Return the stamp that stands for a name and content, or its own if that is in doubt."""
        if is_url(path):
            return stamp
        try:
            digest = make_key(name, self._stamps.content_of(path, self._hash, is_left_out)).hex()
        except OSError:  # if a task needs to read it, that will say why it cannot
            return stamp
        if not still_holds():
            return stamp
        self._unchanged.append((digest, still_holds))
        with self._lock:
            place = _FIRST_SEEN + digest
            return bytes.fromhex((self._notes.at(place) or self._note(place, stamp.hex())).process)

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
