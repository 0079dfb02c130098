"""This module reads and writes journals, whose entries are in `state.entries`.

Each driver of a run appends to a journal of its own. A frame holds the entries of one step, as a
MessagePack list, so a crash leaves all of a step or none.
"""

import threading
from collections.abc import Iterator

import msgspec

from swath.formats import frames
from swath.model.errors import StoreError
from swath.state.entries import Beat, Claim, Detached, End, Entry
from swath.store.layout import RunName, Store
from swath.store.volumes.volume import Volume

VERSION = 1
_SALT = 0x4A524E4C
_END_BYTES = 64 * 1024


_ENCODER = msgspec.msgpack.Encoder()
_DECODER = msgspec.msgpack.Decoder(list[Entry])


def printable(text: str) -> str:
    """Escape bytes that are not UTF-8, which any argument may have and no entry can hold."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def encode(*entries: Entry) -> bytes:
    return frames.frame(_ENCODER.encode(entries), _SALT)


def read(
    volume: Volume, path: str, offset: int = 0, size: int | None = None
) -> Iterator[tuple[Entry, int]]:
    """Yield each intact entry, with the offset just past its frame."""
    for start, body in frames.scan(volume.read(path, offset, size), _SALT):
        try:
            entries = _DECODER.decode(body)
        except msgspec.DecodeError as error:
            raise StoreError(
                f"cannot read {volume.locate(path)}: {error}. Upgrade swath."
            ) from None
        for entry in entries:
            if isinstance(entry, Claim) and entry.version > VERSION:
                raise StoreError(
                    f"{volume.locate(path)} has format {entry.version}. Upgrade swath."
                )
            yield entry, offset + start + frames.HEADER_BYTES + len(body)


def read_claim(store: Store, run: RunName, number: int = 1) -> Claim | None:
    entries = read(store.volume, run.journal(number), 0, _END_BYTES)
    return next((entry for entry, _ in entries if isinstance(entry, Claim)), None)


def read_last(store: Store, run: RunName, number: int = 1) -> list[Entry]:
    """Return the entries that lie wholly in the last stretch of a journal."""
    volume, path = store.volume, run.journal(number)
    return [entry for entry, _ in read(volume, path, max(0, volume.size(path) - _END_BYTES))]


class Journal:
    """This is the writing end of a journal. Only `beat` may be called from another thread."""

    def __init__(self, volume: Volume, path: str) -> None:
        self._volume = volume
        self._path = path
        self._unwritten: list[Entry] = []
        self._waiting: list[bytes] = []
        self.has_ended = False
        self._lock = threading.Lock()

    def add(self, entry: Entry) -> None:
        self._unwritten.append(entry)

    def flush(self, *, sync: bool = False) -> None:
        """Write what was added. If that fails, the next write tries again.

        Where each write costs a request, steps wait for the next sync, as they may in a cache.
        """
        if self._unwritten or (sync and self._waiting):
            self._write(encode(*self._unwritten), sync=sync)
            self._unwritten.clear()

    def beat(self, time: float) -> None:
        self._write(encode(Beat(time)), sync=True)

    def end(self, end: End | Detached) -> None:
        """Write it in a frame of its own, so that a look at the end of the file finds it."""
        self.flush(sync=True)
        self._write(encode(end), sync=True, last=True)

    def _write(self, frame: bytes, *, sync: bool, last: bool = False) -> None:
        with self._lock:
            if self.has_ended:
                return
            if self._volume.pace_seconds and not sync:
                self._waiting.append(frame)
                return
            self._volume.append(self._path, [*self._waiting, frame], sync=sync)
            self._waiting.clear()
            self.has_ended = last
