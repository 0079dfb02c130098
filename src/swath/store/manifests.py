"""Reads back what was submitted."""

import io
from collections.abc import Iterator
from contextlib import suppress

from swath.formats import spec
from swath.formats.manifest import Entry, Header, ManifestError, Slice
from swath.store.journal import Intent
from swath.store.volume import Volume

_BUFFER_BYTES = 64 * 1024


def entries_of(volume: Volume, intent: Intent, element: int) -> Iterator[tuple[Header, Entry]]:
    """As far as they are intact."""
    with suppress(ManifestError):
        file = io.BufferedReader(VolumeFile(volume, intent.manifest), _BUFFER_BYTES)
        group = Slice(file, intent.offset, element)
        for _ in range(group.count):
            yield group.header, group.next_entry()


def label_of(entry: Entry) -> str:
    return spec.decode_label(entry.spec).decode(errors="backslashreplace")


class VolumeFile(io.RawIOBase):
    def __init__(self, volume: Volume, path: str) -> None:
        self._volume = volume
        self._path = path
        self._offset = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._offset = offset + (self._offset if whence == io.SEEK_CUR else 0)
        return self._offset

    def readinto(self, buffer: "memoryview") -> int:  # type: ignore[override]
        data = self._volume.read(self._path, self._offset, len(buffer))
        buffer[: len(data)] = data
        self._offset += len(data)
        return len(data)
