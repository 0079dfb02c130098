"""These files are made from the lines of others: joined under one header, or unpacked."""

import gzip
import io
import re
import zlib
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import IO

from swath.flow.files import Content
from swath.flow.mistakes import Mistake, brief
from swath.flow.results.contents import Concatenation
from swath.model.tasks import StoredFiles
from swath.tables.opening import HEAD_BYTES, PIECE_BYTES, format_of

GZIP = "gzip data"


@contextmanager
def gunzipped(content: Content) -> Iterator[IO[bytes]]:
    """Open the text inside a gzip file."""
    try:
        with content.open() as file, gzip.open(file) as text:
            yield io.BufferedReader(text, PIECE_BYTES)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise Mistake(
            f"cannot read {content.name}: {error}. Its gzip data is damaged. Get it anew."
        ) from None


class Gunzipped(Concatenation):
    """Stands for the text inside a gzip file, which is written to the store on first use."""

    __slots__ = ()

    def __init__(self, packed: Content, stamps: Mapping[str, bytes], files: StoredFiles) -> None:
        name = re.sub(r"(?<=[^.])\.(b?gz|gzip)$", "", packed.name, flags=re.IGNORECASE)
        super().__init__(name, [packed], stamps, files, b"gunzipped")

    def _pieces(self) -> Iterator[bytes]:
        with gunzipped(self.contents[0]) as text:  # which has a checksum of its own
            while piece := text.read(PIECE_BYTES):
                yield piece


class UnderOneHeader(Concatenation):
    """Stands for files that each start with a header, joined with only the first one's."""

    __slots__ = ("_lines", "_say")

    def __init__(
        self,
        name: str,
        parts: Sequence[Content | bytes],
        stamps: Mapping[str, bytes],
        files: StoredFiles,
        lines: int,
        say: Callable[[str], None],
    ) -> None:
        super().__init__(name, parts, stamps, files, b"header %d" % lines)
        self._lines = lines
        self._say = say

    def _pieces(self) -> Iterator[bytes]:
        kept: list[bytes] = []
        has_warned, last = False, b"\n"
        for number, part in enumerate(self._parts, 1):
            name = f"item {number}" + ("" if isinstance(part, bytes) else f" ({part.name})")
            pieces = self._pieces_of(part)
            header, rest = self._split(pieces, name)
            if not kept:
                kept, rest = header, b"\n".join([*header, rest])
            elif not has_warned and (odd := _first_difference(kept, header)):
                has_warned = True
                self._say(f"{name} has the header {odd[1]}, and the one that is kept is {odd[0]}.")
            for piece in filter(None, chain([rest], pieces)):
                yield (last := piece)
            if not last.endswith(b"\n"):  # or two rows would become one
                yield (last := b"\n")

    def _split(self, pieces: Iterator[bytes], name: str) -> tuple[list[bytes], bytes]:
        """Read a part's header. Return its lines, and what was read beyond them."""
        front = next(pieces, b"")
        if found := format_of(front[:HEAD_BYTES]):
            raise Mistake(
                f"{name} is {found[0]}, so its header cannot be left out of {self.name}. "
                "Make text of it in a process."
            )
        while front.count(b"\n") < self._lines and (piece := next(pieces, None)):
            front += piece
        *header, rest = front.split(b"\n", self._lines)
        return ([*header, rest], b"") if rest and len(header) < self._lines else (header, rest)


def _first_difference(kept: list[bytes], header: list[bytes]) -> list[str]:
    for pair in zip(kept, header, strict=False):
        one, other = (line.removeprefix(BOM_UTF8).rstrip(b"\r") for line in pair)
        if one != other:
            return [brief(line.decode(errors="replace")) for line in (one, other)]
    return []
