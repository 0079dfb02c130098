"""This module reads back from the manifests what was submitted."""

import io
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import BinaryIO

from swath.buckets.ranged import RangedFile
from swath.formats import spec
from swath.formats.manifest import Entry, Header, ManifestError, Slice
from swath.state.entries import Intent
from swath.store.volumes.volume import Volume

_BUFFER_BYTES = 64 * 1024


def entries_of(volume: Volume, intent: Intent, element: int) -> Iterator[tuple[Header, Entry]]:
    """Yield the entries of one element's group, as far as they are intact."""
    with suppress(ManifestError):
        group = Slice(open_stored(volume, intent.manifest), intent.offset, element)
        for _ in range(group.count):
            yield group.header, group.next_entry()


def label_of(entry: Entry) -> str:
    return spec.decode_label(entry.spec).decode(errors="backslashreplace")


def open_stored(volume: Volume, path: str) -> BinaryIO:
    raw = RangedFile(partial(volume.read, path), partial(volume.size, path))
    return io.BufferedReader(raw, _BUFFER_BYTES)
