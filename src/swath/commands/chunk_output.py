"""The output of `swath chunk`: the parts' outputs with one header, in a file that appears whole."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from hashlib import blake2b
from itertools import chain

from swath.formats.log import Stream
from swath.model.errors import SwathError
from swath.model.tasks import Link

_STDOUT = 1


class ChunkOutput:
    """A draft beside the file, until `keep`. A device or a pipe is written to directly."""

    def __init__(self, given: str | None, input_status: os.stat_result) -> None:
        """None or - is standard output."""
        self.name = given if given not in (None, "-") else None
        self.descriptor = _STDOUT
        self._draft: str | None = None
        self._existing: os.stat_result | None = None
        with suppress(OSError):
            self._existing = os.stat(self.name or _STDOUT)
        is_file = not self._existing or stat.S_ISREG(self._existing.st_mode)
        if self._existing and is_file and os.path.samestat(self._existing, input_status):
            raise SwathError("the output is the same file as the input. Give another with -o.")
        if self.name and is_file and not self.name.startswith("/dev/std"):
            self._target = os.path.realpath(self.name)
            folder, name = os.path.split(self._target)
            self._draft = f"{folder}/.{name[:100]}.swath-partial"

    def open(self) -> None:
        """Only once the run is ours, since a live one may be writing to the same draft."""
        if not self.name:
            return
        try:
            self.discard()
            flags = os.O_WRONLY | (os.O_CREAT | os.O_EXCL if self._draft else 0)
            self.descriptor = os.open(self._draft or self.name, flags, 0o666)
        except OSError as error:
            raise self._unwritable(error) from None

    def keep(self) -> None:
        try:
            if self._draft:
                # A later run with the same output has replaced the draft with its own.
                if not os.path.samestat(os.fstat(self.descriptor), os.stat(self._draft)):
                    raise FileExistsError(0, "another run is writing it")
                if self._existing:
                    os.fchmod(self.descriptor, stat.S_IMODE(self._existing.st_mode))
                os.fsync(self.descriptor)
                os.replace(self._draft, self._target)
        except OSError as error:
            raise self._unwritable(error) from None

    def discard(self) -> None:
        if self._draft:
            with suppress(OSError):
                os.unlink(self._draft)

    def _unwritable(self, error: OSError) -> SwathError:
        return SwathError(f"cannot write {self.name}: {error.strerror}.")


class OneHeader:
    """Reads the parts' outputs in order, less each first line that repeats the very first."""

    def __init__(self, link: Link) -> None:
        self.wake = link.wake
        self.call_back_unstarted = link.call_back_unstarted
        self._link = link
        self._header: bytes | None = None  # its hash, since a line can be of any length

    def read(self, output: int, stream: Stream) -> Iterator[bytes]:
        pieces = self._link.read(output, stream)
        if stream is not Stream.STDOUT:
            return pieces
        first_line, rest, empty = blake2b(), b"", True
        for piece in pieces:
            line, newline, rest = piece.partition(b"\n")
            first_line.update(line)
            empty = False
            if newline:
                break
        if first_line.digest() == self._header:
            return chain([rest], pieces)
        if self._header is None and not empty:
            self._header = first_line.digest()
        return self._link.read(output, stream)
