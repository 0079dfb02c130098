"""A run makes these files: tasks' outputs, and parts and concatenations of other files.

None is looked at or written until it is needed, so a run that reuses everything touches none.
"""

import io
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import IO
from zlib import crc32

from swath.buckets import is_url
from swath.flow.files import Content
from swath.flow.mistakes import Mistake
from swath.formats import trees
from swath.formats.checksums import checksums_of
from swath.formats.log import Stream
from swath.formats.spec import PACKED_BYTES, Item, decode_outputs
from swath.model.tasks import DriverLink, Outcome, StoredFiles, make_key

_KEPT_IN_MEMORY_BYTES = 256
_PIECE_BYTES = 1024 * 1024


class Producer:
    """Stands for the task that made some files, and has it run again if they are lost."""

    __slots__ = ("_link", "_output_ref", "_waiting", "contents", "doubtful", "key", "repair")

    def __init__(self, link: DriverLink, key: bytes, outcome: Outcome) -> None:
        self.key = key
        self.doubtful = outcome.reused  # it ran in an earlier run, so its files may be gone
        # This gives the task to the driver again. It and the contents are kept only in doubt.
        self.repair: Callable[[Producer], None] | None = None
        self.contents: Sequence[Produced] = ()
        self._link = link
        self._output_ref = outcome.result.output
        self._waiting: Sequence[Callable[[bool], None]] = ()

    def matches(self) -> list[list[Item]]:
        """Read each pattern's files from the task's record."""
        return decode_outputs(b"".join(self._link.read(self._output_ref, Stream.FILES)))

    def items(self) -> Mapping[str, Item]:
        return {item.name: item for items in self.matches() for item in items}

    def run_again(self, then: Callable[[bool], None]) -> None:
        """Run the task again, and tell `then` whether the files are back."""
        if not self.repair:  # that has failed already
            then(False)
            return
        self._waiting = [*self._waiting, then]
        if len(self._waiting) == 1:
            self.repair(self)

    def ran_again(self, output_ref: int | None) -> None:
        """Take the files of the task's new attempt, or None if that failed."""
        waiting, self._waiting, self.repair = self._waiting, (), None
        if output_ref is not None:
            self._output_ref, self.doubtful = output_ref, False
            items = self.items()
            for content in self.contents:
                if content.relative not in items:
                    raise Mistake(
                        f"{content.relative} was lost or changed in the store, and running its "
                        "task again gave other names. Run with --fresh."
                    )
                content.renew(items[content.relative])
        for then in waiting:
            then(output_ref is not None)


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

    __slots__ = ("_digest", "_item", "_producer", "_seen", "made_for", "packed_bytes", "relative")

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
        self.packed_bytes = len(item.packed)
        self._seen = not (item.path and self._producer.doubtful)

    @property
    def made_by(self) -> bytes:
        """Is the key of the task that made it."""
        return self._producer.key

    @property
    def family(self) -> Hashable:
        return id(self._producer), os.path.dirname(self.relative)

    def identity(self, stamps: Mapping[str, bytes]) -> bytes:
        return self._digest

    def require(self) -> None:
        if not self._seen:
            self._item = self._item and self._files.confirmed(self._item)
            if not self._item:
                raise Gone(self._producer)
            self._seen = True

    def must_be_read(self, is_suspect: Callable[[Item], bool]) -> bool:
        """Say whether only its bytes can tell if a stored file is what an earlier run made."""
        item = self._item
        if not (item and item.checksums and self._producer.doubtful):
            return False
        with suppress(OSError):  # `require` finds that it is gone
            sums = item.checksums
            now = checksums_of(self._files.listing(item.path), sums.content)
            self._seen = now == sums and not is_suspect(item)
            if not self._seen:  # so that `require` trusts no time
                self._item = item._replace(checksums=sums._replace(versions=~now.versions))
            return not self._seen and now.sizes == sums.sizes
        return False

    def item(self) -> Item:
        self.require()
        return self._item or self._producer.items()[self.relative]


class FilePart(_InStore):
    """Stands for a range of another file's bytes. A task's copy is cut on the node."""

    __slots__ = ("_length", "_start", "packed_bytes", "whole")

    def __init__(
        self, name: str, whole: Content, start: int, length: int, files: StoredFiles
    ) -> None:
        self.name = name
        self.packed_bytes = min(length, whole.packed_bytes)
        self.whole = whole
        self._start = start
        self._length = length
        self._files = files

    def given_paths(self) -> Iterable[str]:
        return self.whole.given_paths()

    def identity(self, stamps: Mapping[str, bytes]) -> bytes:
        return make_key(self.whole.identity(stamps), b"%d+%d" % (self._start, self._length))

    def item(self) -> Item:
        whole = self.whole.item()
        if whole.path:
            return Item(self.name, whole.path, b"", whole.start + self._start, self._length)
        data = (trees.file_bytes(whole.packed) or b"")[self._start : self._start + self._length]
        return Item(self.name, packed=trees.pack_bytes(data))

    def open(self) -> IO[bytes]:
        with self.whole.open() as file:
            file.seek(self._start)
            return io.BytesIO(file.read(self._length))


class Concatenation(_InStore):
    """Stands for files and texts joined in order, which are written to the store on first use."""

    __slots__ = ("_by_content", "_how", "_item", "_parts", "_stamp", "_stamps")
    packed_bytes = PACKED_BYTES

    def __init__(
        self,
        name: str,
        parts: Sequence[Content | bytes],
        stamps: Mapping[str, bytes],
        files: StoredFiles,
        how: bytes = b"",
    ) -> None:
        """`how` tells a subclass's way of making it from the plain one."""
        self.name = name
        self._parts = parts
        self._how = how
        self._stamps = stamps
        self._stamp = self._identity_by(stamps)
        self._by_content = b""
        self._files = files
        self._item: Item | None = None

    @property
    def contents(self) -> list[Content]:
        """Has the files that it joins, without the texts."""
        return [part for part in self._parts if isinstance(part, Content)]

    def identity(self, stamps: Mapping[str, bytes]) -> bytes:
        if stamps is self._stamps:
            return self._stamp
        self._by_content = self._by_content or self._identity_by(stamps)
        return self._by_content

    def _identity_by(self, stamps: Mapping[str, bytes]) -> bytes:
        identities = (b"=" + p if isinstance(p, bytes) else p.identity(stamps) for p in self._parts)
        joined = make_key(os.fsencode(self.name), *identities)
        return make_key(joined, self._how) if self._how else joined

    def item(self) -> Item:
        if self._item is None:
            # Named after where the parts are now, as a part that is made again may differ.
            places = (p if isinstance(p, bytes) else _place(p) for p in self._parts)
            home = make_key(self._stamp, *places)
            self._item = self._files.keep(self.name, home, self._pieces())
        return self._item

    def _pieces(self) -> Iterator[bytes]:
        for part in self._parts:
            yield from self._pieces_of(part)

    def _pieces_of(self, part: Content | bytes) -> Iterator[bytes]:
        if isinstance(part, bytes):
            yield part
            return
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
