"""A run makes these files: tasks' outputs, and parts and concatenations of other files.

None is looked at or written until it is needed, so a run that reuses everything touches none.
"""

import io
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import IO, Protocol
from zlib import crc32

from swath.buckets import is_url
from swath.flow.files import Content
from swath.flow.mistakes import Mistake
from swath.formats import spec, trees
from swath.formats.spec import Item
from swath.model.tasks import StoredFiles, make_key

_KEPT_IN_MEMORY_BYTES = 256
_PIECE_BYTES = 1024 * 1024


class Producer(Protocol):
    """Stands for the task that made some files."""

    key: bytes
    doubtful: bool  # it ran in an earlier run, so its files may be gone

    def items(self) -> Mapping[str, Item]:
        """Return the task's files by name, read again from its record."""

    def run_again(self, then: Callable[[bool], None]) -> None:
        """Run the task again, and tell `then` whether the files are back."""


class Gone(BaseException):
    """A stored file is missing or changed. It is no Exception, so users' handlers let it pass."""

    def __init__(self, producer: Producer) -> None:
        self.producer = producer


class _InStore(Content):
    """Stands for a file that the store has or can make, and reads it through the store."""

    __slots__ = ("_files",)
    _files: StoredFiles

    def local_path(self) -> str:
        return self._files.local_path(self.item())

    def open(self) -> IO[bytes]:
        item = self.item()
        if item.path and is_url(place := self._files.locate(item.path)):
            from swath.buckets.transfer import open_url

            return open_url(place)
        data = trees.file_bytes(item.packed) if item.packed else None
        return super().open() if data is None else io.BytesIO(data)


class Produced(_InStore):
    """Stands for a file or folder that a task made."""

    __slots__ = ("_digest", "_item", "_packed_bytes", "_producer", "_seen", "made_for", "relative")

    def __init__(
        self, item: Item, producer: Producer, files: StoredFiles, made_for: Content | None
    ) -> None:
        self.made_for = made_for  # the input that it accompanies, as an index does
        self.name = os.path.basename(item.name)
        self.relative = item.name  # to the folder of the task that made it
        self._producer = producer
        self._files = files
        # A task need not give the same each time. So a small file counts by its bytes too, and a
        # large one by the execution that first made it.
        which = item.packed or item.lineage.encode()
        self._digest = make_key(producer.key, os.fsencode(item.name), which)
        self.renew(item)

    def renew(self, item: Item) -> None:
        self._item = item if len(item.packed) <= _KEPT_IN_MEMORY_BYTES else None
        self._packed_bytes = len(item.packed)
        self._seen = not (item.path and self._producer.doubtful)

    @property
    def family(self) -> Hashable:
        return id(self._producer), os.path.dirname(self.relative)

    @property
    def packed_bytes(self) -> int:
        return self._packed_bytes

    def identity(self, stamps: Mapping[str, bytes]) -> bytes:
        return self._digest

    def require(self) -> None:
        if not self._seen:
            if not (found := self._item and self._files.confirmed(self._item)):
                raise Gone(self._producer)
            self._item, self._seen = found, True

    def item(self) -> Item:
        self.require()
        return self._item or self._producer.items()[self.relative]


class FilePart(_InStore):
    """Stands for a range of another file's bytes. A task's copy is cut on the node."""

    __slots__ = ("_length", "_start", "_whole")

    def __init__(
        self, name: str, whole: Content, start: int, length: int, files: StoredFiles
    ) -> None:
        self.name = name
        self._whole = whole
        self._start = start
        self._length = length
        self._files = files

    @property
    def packed_bytes(self) -> int:
        return min(self._length, self._whole.packed_bytes)

    def given_paths(self) -> Iterable[str]:
        return self._whole.given_paths()

    def identity(self, stamps: Mapping[str, bytes]) -> bytes:
        return make_key(self._whole.identity(stamps), b"%d+%d" % (self._start, self._length))

    def item(self) -> Item:
        whole = self._whole.item()
        if whole.path:
            return Item(self.name, whole.path, b"", whole.start + self._start, self._length)
        data = (trees.file_bytes(whole.packed) or b"")[self._start : self._start + self._length]
        return Item(self.name, packed=trees.pack_bytes(data))

    def open(self) -> IO[bytes]:
        with self._whole.open() as file:
            file.seek(self._start)
            return io.BytesIO(file.read(self._length))


class Concatenation(_InStore):
    """Stands for files and texts joined in order, which are written to the store on first use."""

    __slots__ = ("_item", "_parts", "_stamp")

    def __init__(
        self,
        name: str,
        parts: Sequence[Content | bytes],
        stamp: Callable[[Content], bytes],
        files: StoredFiles,
    ) -> None:
        self.name = name
        self._parts = parts
        self._stamp = make_key(
            os.fsencode(name), *(b"=" + p if isinstance(p, bytes) else stamp(p) for p in parts)
        )
        self._files = files
        self._item: Item | None = None

    @property
    def packed_bytes(self) -> int:
        return spec.PACKED_BYTES

    def identity(self, stamps: Mapping[str, bytes]) -> bytes:
        return self._stamp

    def item(self) -> Item:
        if self._item is None:
            # Named after where the parts are now, as a part that is made again may differ.
            places = (p if isinstance(p, bytes) else _place(p) for p in self._parts)
            home = make_key(self._stamp, *places)
            self._item = self._files.keep(self.name, home, self._pieces())
        return self._item

    def _pieces(self) -> Iterator[bytes]:
        for part in self._parts:
            if isinstance(part, bytes):
                yield part
                continue
            sums = None if part.packed_bytes else part.item().checksums
            content = 0
            with part.open() as file:
                while piece := file.read(_PIECE_BYTES):
                    content = crc32(piece, content) if sums else 0
                    yield piece
            if sums and content != sums.content:
                raise Mistake(f"{part.name} has changed in the store. Run again to make it anew.")


def _place(content: Content) -> bytes:
    return b"" if content.packed_bytes else os.fsencode(content.item().path)
