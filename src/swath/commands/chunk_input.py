"""The input of `swath chunk`, as one plain file in which parts can be byte ranges."""

import gzip
import os
import stat
import zlib
from collections.abc import Iterator
from hashlib import blake2b

from swath.model.errors import SwathError
from swath.model.tasks import StoredFiles, make_key

_GZIP_MAGIC = b"\x1f\x8b\x08"
_PIECE_BYTES = 1024 * 1024


class ChunkInput:
    """A plain file is used where it lies. A pipe or a gzip file needs `spool` first."""

    def __init__(self, given: str | None, folder: str) -> None:
        """None or - is standard input."""
        from_stdin = given in (None, "-")
        self.name = "standard input" if from_stdin else str(given)
        self.path = self.local_path = os.path.join(folder, self.name)  # for nodes, and for us
        if from_stdin and os.isatty(0):
            raise SwathError("there is no input. Give it with -i FILE, or through a pipe.")
        try:
            self._file = open(0 if from_stdin else self.path, "rb")  # noqa: SIM115
            self._is_gzip = self._file.peek(len(_GZIP_MAGIC)).startswith(_GZIP_MAGIC)
        except OSError as error:
            raise self.unreadable(error) from None
        self.status = os.fstat(self._file.fileno())
        # /dev/stdin means something else on a node.
        by_descriptor = from_stdin or self.path.startswith(("/dev/fd/", "/dev/stdin", "/proc/"))
        self.is_a_pipe = by_descriptor or not stat.S_ISREG(self.status.st_mode)
        self.needs_spool = self._is_gzip or self.is_a_pipe
        self.identity = self._stamp(self.status)
        self._spooled: StoredFiles | None = None

    def spool(self, files: StoredFiles) -> None:
        """Into the store. A pipe then counts by its content, and a file still by its stamp."""
        digest = blake2b(digest_size=16)
        identity = os.urandom(16) if self.is_a_pipe else self.identity
        item = files.keep("input", identity, self._pieces(digest))
        self.local_path = files.local_path(item)
        self.path = item.path or self.local_path
        if self.is_a_pipe:
            self.identity = digest.digest()
        self._spooled = files if item.path else None

    def remove_spool(self) -> None:
        if self._spooled:
            self._spooled.remove(self.path)

    def check_unchanged(self) -> None:
        if not self.needs_spool and self._stamp(os.fstat(self._file.fileno())) != self.identity:
            raise SwathError(
                f"{self.name} changed while its parts ran. Run again once it is whole."
            )

    def unreadable(self, error: Exception) -> SwathError:
        return SwathError(f"cannot read {self.name}: {getattr(error, 'strerror', None) or error}.")

    def _stamp(self, status: os.stat_result) -> bytes:
        path = os.fsencode(os.path.realpath(self.path))
        return make_key(path, b"%d %d" % (status.st_size, status.st_mtime_ns))

    def _pieces(self, digest: blake2b) -> Iterator[bytes]:
        source = gzip.GzipFile(fileobj=self._file) if self._is_gzip else self._file
        try:
            while piece := source.read(_PIECE_BYTES):
                if self.is_a_pipe:
                    digest.update(piece)
                yield piece
        except (OSError, EOFError, zlib.error) as error:
            raise self.unreadable(error) from None
