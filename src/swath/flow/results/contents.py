"""A run makes these files: tasks' outputs, and parts and concatenations of other files.

None is looked at or written until it is needed, so a run that reuses everything touches none.
"""

import io
import json
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from threading import Event
from typing import IO
from zlib import crc32

from swath.buckets import is_url
from swath.flow.background import pieces_of
from swath.flow.files import Content
from swath.flow.mistakes import Mistake
from swath.formats import trees
from swath.formats.checksums import checksums_of
from swath.formats.log import Stream
from swath.formats.spec import PACKED_BYTES, Item, decode_outputs
from swath.formats.walking import below
from swath.model.errors import SwathError
from swath.model.makers import identity_of_output
from swath.model.tasks import DriverLink, Outcome, StoredFiles, make_key

_KEPT_IN_MEMORY_BYTES = 256
_PIECE_BYTES = 1024 * 1024


class Producer:
    """Stands for the task that made some files, and has it run again if they are lost."""

    __slots__ = (
        *("_link", "_waiting", "contents", "doubtful", "key", "output_ref", "repair"),
        *("holders", "holds_inputs", "inputs", "is_imagined", "is_temporary", "was_found"),
    )

    def __init__(self, link: DriverLink, key: bytes, outcome: Outcome) -> None:
        self.key = key
        self.doubtful = outcome.reused or outcome.inherited  # so its files may be gone
        # This gives the task to the driver again. It and the contents are kept only if needed.
        self.repair: Callable[[Producer], None] | None = None
        self.contents: Sequence[Produced] = ()
        self.output_ref = outcome.result.output
        self._link = link
        self._waiting: Sequence[Callable[[bool], None]] = ()
        self.is_imagined = False  # see `would_run_again`
        # The rest is for `temporary`.
        self.inputs: Sequence[Produced] = ()  # the temporary files that the task took
        self.holders = 0
        self.is_temporary = self.holds_inputs = self.was_found = False

    @property
    def is_being_made(self) -> bool:
        return bool(self._waiting)

    def matches(self) -> list[list[Item]]:
        """Read each pattern's files from the task's record."""
        return decode_outputs(b"".join(self._link.read(self.output_ref, Stream.FILES)))

    def items(self) -> Mapping[str, Item]:
        return {item.name: item for items in self.matches() for item in items}

    def lineage(self) -> str:
        """Return the `Pattern.lineage` by which a new attempt's files count as these in keys."""
        items = self.items()
        lineages = [item.lineage for item in items.values() if item.lineage]
        if not (self.is_temporary or self.inputs or any(":" in each for each in lineages)):
            return lineages[0]
        # Small files too, or a changed one would have its consumers ask for a new attempt each run.
        return json.dumps({c.relative: c.lineage(items[c.relative]) for c in self.contents})

    def run_again(self, then: Callable[[bool], None]) -> None:
        """Run the task again, and tell `then` whether the files are back."""
        if not self.repair:  # that has failed already
            then(False)
            return
        self._waiting = [*self._waiting, then]
        if len(self._waiting) == 1:
            self.repair(self)

    def ran_again(self, output_ref: int | None, first: Callable[["Producer"], None]) -> None:
        """Take the files of the task's new attempt, or None if that failed.

        `first` hears of new files before those who have waited for them.
        """
        waiting, self._waiting = self._waiting, ()
        if output_ref is None or not self.is_temporary:
            self.repair = None
        if output_ref is not None:
            self.output_ref, self.doubtful = output_ref, False
            items = self.items()
            for content in self.contents:
                if content.relative not in items:
                    fate = (
                        "is temporary" if self.is_temporary else "was lost or changed in the store"
                    )
                    raise Mistake(
                        f"{content.relative} {fate}, and running its task again gave other names. "
                        "Run with --fresh."
                    )
                content.renew(items[content.relative])
            first(self)
        for then in waiting:
            then(output_ref is not None)

    def would_run_again(self) -> None:
        """Have a dry run go on as if the files were back, but for whatever opens one."""
        waiting, self._waiting, self.repair, self.is_imagined = self._waiting, (), None, True
        for then in waiting:
            then(True)


class Gone(BaseException):
    """Stored files are missing or changed. It is no Exception, so users' handlers let it pass."""

    def __init__(self, *producers: Producer) -> None:
        self.producers = producers

    def make_again(self, then: Callable[[bool], None]) -> None:
        """Run their tasks again, side by side, and tell `then` whether all the files are back."""
        outcomes: list[bool] = []

        def note(is_back: bool) -> None:
            outcomes.append(is_back)
            if len(outcomes) == len(self.producers):
                then(all(outcomes))

        for producer in self.producers:
            producer.run_again(note)


class Temporary:
    """Has the state of one stored file or folder of a `temporary` process."""

    __slots__ = (
        *("checksum", "copies", "givers", "holders", "name", "run_ended"),
        *("is_published", "is_removed", "stays"),
    )

    def __init__(self, name: str, run_ended: Event) -> None:
        self.name = name
        self.run_ended = run_ended
        self.checksum = 0  # of its bytes
        # What is in the store: the attempt, the path, and whether an earlier driver had it.
        self.copies: list[tuple[int, str, bool]] = []
        self.givers: set[object] = set()  # the steps that made it, or returned it
        self.holders = 0
        self.is_published = self.is_removed = False
        self.stays = False  # every run needs it, as the driver reads it or it is a result


class _InStore(Content):
    """Stands for a file that the store has or can make, and reads it through the store."""

    __slots__ = ("_files",)
    _files: StoredFiles

    def local_path(self) -> str:
        return self._files.local_path(self._item_to_read())

    def _item_to_read(self) -> Item:
        return self.item()

    def open(self) -> IO[bytes]:
        item = self._item_to_read()
        if item.path and is_url(place := self._files.locate(item.path)):
            from swath.buckets.transfer import open_url

            return open_url(place)
        data = trees.file_bytes(item.packed) if item.packed else None
        return super().open() if data is None else io.BytesIO(data)


class Produced(_InStore):
    """Stands for a file or folder that a task made."""

    __slots__ = (
        *("_digest", "_item", "_seen", "made_for", "packed_bytes", "producer", "relative"),
        *("differs", "temporary"),
    )

    def __init__(
        self, item: Item, producer: Producer, files: StoredFiles, made_for: Content | None
    ) -> None:
        self.made_for = made_for  # the input that it accompanies, as an index does
        self.name = os.path.basename(item.name)
        self.relative = item.name  # to the folder of the task that made it
        self.producer = producer
        self._files = files
        self.temporary: Temporary | None = None
        self._digest = identity_of_output(producer.key, item)
        self.renew(item)

    def renew(self, item: Item) -> None:
        self._item = item if len(item.packed) <= _KEPT_IN_MEMORY_BYTES else None
        self.packed_bytes = len(item.packed)
        self._seen = not (item.path and self.producer.doubtful)
        first = item.lineage.partition(":")[2]
        self.differs = bool(first) and first != _checksum_of(item)  # from its first version

    def lineage(self, item: Item) -> str:
        """Return what the file counts as, and after a colon the checksum of its first version."""
        if ":" in item.lineage:
            return item.lineage
        return f"{item.lineage or '=' + self._digest.hex()}:{_checksum_of(item)}"

    @property
    def made_by(self) -> bytes:
        """Is the key of the task that made it."""
        return self.producer.key

    @property
    def family(self) -> Hashable:
        return id(self.producer), os.path.dirname(self.relative)

    def identity(self, stamps: Mapping[str, bytes]) -> bytes:
        return self._digest

    def require(self) -> None:
        if self.producer.is_imagined:
            return
        if self.temporary and self.temporary.is_removed:
            raise Gone(self.producer)
        if not self._seen:
            self._item = self._item and self._files.confirmed(self._item)
            if not self._item:
                raise Gone(self.producer)
            self._seen = True

    def must_be_read(self, is_suspect: Callable[[Item], bool]) -> bool:
        """Say whether only its bytes can tell if a stored file is what an earlier run made."""
        item = self._item
        if not (item and item.checksums and self.producer.doubtful):
            return False
        with suppress(OSError):  # `require` finds that it is gone
            sums = item.checksums
            now = checksums_of(self._files.listing(item.path), sums.content)
            self._seen = now == sums and not is_suspect(item)
            if not self._seen:  # so that `require` trusts no time
                self._item = item._replace(checksums=sums._replace(versions=~now.versions))
            return not self._seen and now.sizes == sums.sizes
        return False

    def compare_bytes(self, stopping: Event) -> None:
        """Do the slow part of `require` for a file that `must_be_read`. Any thread may."""
        item = self._item
        assert item and item.checksums
        if path := self._files.path_here(item.path):
            try:
                listing = self._files.listing(item.path)
                sums = item.checksums.confirmed(
                    listing, lambda n: pieces_of(below(path, n), stopping)
                )
            except OSError:
                sums = None
            self._item = sums and item._replace(checksums=sums)
        else:
            self._item = self._files.confirmed(item)
        self._seen = bool(self._item)

    def item(self) -> Item:
        self.require()
        return self._item or self.producer.items()[self.relative]

    def local_path(self) -> str:
        self._keep_for_driver()
        return super().local_path()

    def open(self) -> IO[bytes]:
        self._keep_for_driver()
        return super().open()

    def _keep_for_driver(self) -> None:
        if file := self.temporary:
            file.stays = True
            if file.is_removed and file.run_ended.is_set():
                raise SwathError(
                    f"{self.name} is temporary, and has been removed. To keep it, return the "
                    "channel of the process that makes it."
                )

    def _item_to_read(self) -> Item:
        if self.producer.is_imagined and not self.packed_bytes:
            raise Gone(self.producer)
        return self.item()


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

    __slots__ = ("_how", "_item", "_parts", "_stamp", "_stamps", "identity_by_content")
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
        self.identity_by_content = b""
        self._files = files
        self._item: Item | None = None

    @property
    def contents(self) -> list[Content]:
        """Has the files that it joins, without the texts."""
        return [part for part in self._parts if isinstance(part, Content)]

    def identity(self, stamps: Mapping[str, bytes]) -> bytes:
        if stamps is self._stamps:
            return self._stamp
        self.identity_by_content = self.identity_by_content or self._identity_by(stamps)
        return self.identity_by_content

    def _identity_by(self, stamps: Mapping[str, bytes]) -> bytes:
        identities = (b"=" + p if isinstance(p, bytes) else p.identity(stamps) for p in self._parts)
        joined = make_key(os.fsencode(self.name), *identities)
        return make_key(joined, self._how) if self._how else joined

    def item(self) -> Item:
        if self._item is None:
            # Named after where the parts are now, as a part that is made again may differ.
            places = (p if isinstance(p, bytes) else _place(p) for p in self._parts)
            home = make_key(self._stamp, *places)
            made = (each for each in self.contents if isinstance(each, Produced))
            unread = [file for each in made if (file := each.temporary) and not file.stays]
            self._item = self._files.keep(self.name, home, self)
            for file in unread if self._item.path else ():  # no later run will read them
                file.stays = False
        return self._item

    def __iter__(self) -> Iterator[bytes]:
        """Give its bytes in pieces. If some parts are gone, it raises before the first."""
        require_all(self.contents)
        return self._pieces()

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


def require_all(contents: Iterable[Content]) -> None:
    """Raise one `Gone` for all that are gone, so that they are made again side by side."""
    lost: dict[Producer, None] = {}
    for content in contents:
        try:
            if isinstance(content, Produced):
                content.require()
        except Gone as gone:
            lost.update(dict.fromkeys(gone.producers))
    if lost:
        raise Gone(*lost)


def _checksum_of(item: Item) -> str:
    return f"{item.checksums.content if item.checksums else crc32(item.packed):x}"


def _place(content: Content) -> bytes:
    if isinstance(content, Produced) and content.temporary:  # which need not be there
        return b"%d" % content.temporary.checksum
    return b"" if content.packed_bytes else os.fsencode(content.item().path)
