"""This module opens the input of `swath chunk`."""

import os
import re
import stat
from collections.abc import Iterator
from hashlib import blake2b

from swath.model.errors import SwathError, explaining, say
from swath.model.project import UNMOVED, Project
from swath.model.tasks import StoredFiles, make_key
from swath.tables.opening import Unpacked, format_of, name_of, open_input, pieces_of, with_home


class ChunkInput:
    """The input is offered as one plain file, so that parts can be ranges of its bytes.

    A plain file is used where it lies. A pipe or a compressed file needs `spool` first.
    """

    def __init__(self, given: str | None, folder: str, project: Project = UNMOVED) -> None:
        """Open the file that is `given`, or standard input for None or -."""
        given = "-" if given is None else given
        self.name = name_of(given)
        self._source = os.path.join(folder, with_home(self.name))
        self.path = self.local_path = self._source  # for nodes, and for us
        if given == "-" and os.isatty(0):
            raise SwathError("there is no input. Give it with -i FILE, or through a pipe.")
        self._file = open_input(given)
        self.status = os.fstat(self._file.fileno())
        self._content = Unpacked(self._file, self.name)
        # /dev/stdin means something else on a node.
        by_descriptor = given == "-" or self.path.startswith(("/dev/fd/", "/dev/stdin", "/proc/"))
        self.is_a_pipe = by_descriptor or not stat.S_ISREG(self.status.st_mode)
        self.needs_spool = bool(self._content.wrappings) or self.is_a_pipe
        self._check_format()
        self.identity = make_key(
            project.input_in_key(os.path.realpath(self.path)),
            b"%d %d" % (self.status.st_size, self.status.st_mtime_ns),
            # A store may hold parts that were cut from these formats' packed bytes.
            *(kind.encode() for kind in self._content.wrappings if kind != "gzip"),
        )
        self._spooled: StoredFiles | None = None

    def check_header(self) -> None:
        """Refuse a first line that is plainly no header, and tell of one that may be a title."""
        first, _, rest = self._content.head.removeprefix(b"\xef\xbb\xbf").partition(b"\n")
        several = rb"[^,;\t\n][,;\t]+[^,;\t\r\n]"
        is_narrow = not re.search(several, first) and re.search(several, rest)
        is_comment = first.startswith(b"# ")
        is_aside = is_comment and (is_narrow or rest[:1] == b"#")
        if rest and (is_aside or re.match(rb"##|sep=.\r?$|\s*$", first)):
            raise SwathError(
                f"--header gives every part the first line of {self.name}, but that is blank or a "
                "comment. Remove the lines above the header, as with `tail -n +2` or `grep -v`."
            )
        if rest and (is_comment or (is_narrow and b'"' not in first)):
            shown = first.decode(errors="replace").strip()
            say(f"every part gets {shown!r} as its header. If that is a title, remove it first.")

    def check_record_start(self, start: bytes) -> None:
        """Refuse FASTQ, whose records no first character marks. Tell if no record is in sight."""
        head = self._content.head.removeprefix(b"\xef\xbb\xbf")
        if re.match(rb"@.*\n.*\n\+", head) and start in (b"@", b">"):
            raise SwathError(
                f"{self.name} is FASTQ, where a line of qualities may start with @ or > too. "
                "Give --record-lines 4 instead of --record-start."
            )
        if head and b"\n" + start not in b"\n" + head:
            say(f"no line near the top of {self.name} starts with {os.fsdecode(start)!r}.")

    def spool(self, files: StoredFiles) -> None:
        """Copy the input into the store. A pipe then counts by content, and a file by its stamp."""
        digest = blake2b(digest_size=16)
        identity = os.urandom(16) if self.is_a_pipe else self.identity
        item = files.keep("input", identity, self._pieces(digest))
        self.local_path = files.local_path(item)
        self.path = item.path or self.local_path
        if self.is_a_pipe:
            self.identity = digest.digest()
        self._spooled = files if item.path else None

    def read(self) -> Iterator[bytes]:
        """Give the bytes that the parts are ranges of."""
        with explaining(f"cannot read {self.name}", OSError), open(self.local_path, "rb") as file:
            yield from pieces_of(file, self.name)

    def remove_spool(self) -> None:
        if self._spooled:
            self._spooled.remove(self.path)

    def change(self) -> str | None:
        """Say so if the file that the parts read is no longer the one that was cut."""
        return None if self.needs_spool else self._change_at_source()

    def _change_at_source(self) -> str | None:
        try:  # opened anew, since NFS answers a mere stat from its cache
            descriptor = os.open(self._source, os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            return f"{self.name} went away while its parts ran ({error.strerror})"
        now = os.fstat(descriptor)
        os.close(descriptor)
        if _state(now) == _state(self.status):
            return None
        return f"{self.name} changed while its parts ran"

    def _check_format(self) -> None:
        head = self._content.head
        kind, command = format_of(head) or ("Brotli data" * self.name.endswith(".br"), "brotli -dc")
        if kind:
            cure = f"Pipe it in through `{command}`." if command else "Pipe it in as text."
            kind = " in ".join([kind, *reversed(self._content.wrappings)])
            raise SwathError(f"{self.name} is {kind}, which has no lines to cut at. {cure}")
        if len(re.findall(rb"[\0-\x08\x0e-\x1a]", head)) > len(head) / 32:
            say(f"{self.name} does not look like text. Its parts end at LF bytes all the same.")

    def _pieces(self, digest: blake2b) -> Iterator[bytes]:
        for piece in self._content.pieces:
            if self.is_a_pipe:
                digest.update(piece)
            yield piece
        if not self.is_a_pipe and self._change_at_source():
            raise SwathError(f"{self.name} changed while it was read. Run again once it is whole.")


def _state(status: os.stat_result) -> tuple[int, ...]:
    """Return what tells of a change. The ctime also tells of a file moved away and back."""
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
