"""Takes checksums of a stored file or folder, so that a change to it is noticed.

Sizes and versions come with the one look that finding a file takes anyway. The bytes are read only
if the sizes agree and the versions do not, as after `touch` or a copy of the store.
"""

import os
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from io import FileIO
from typing import BinaryIO, NamedTuple, Optional
from zlib import crc32

from .walking import below, members

_PIECE_BYTES = 1024 * 1024


class Member(NamedTuple):
    """A member is one file or folder of a tree, wherever that is kept."""

    size: Optional[int]  # None for a folder
    modified_ns: int = 0
    tag: str = ""  # an object's version, where its time is too coarse to tell versions apart

    @property
    def version(self) -> str:
        return self.tag or str(self.modified_ns)


Listing = Mapping[str, Member]  # by path below the root, which has the path ""
Read = Callable[[str], Iterable[bytes]]  # gives the bytes of a member


class Checksums(NamedTuple):
    """Holds a tree's count of files, and a CRC-32 each of their sizes, versions and bytes."""

    files: int
    sizes: int  # with the names
    versions: int
    content: int

    def confirmed(self, listing: Listing, read: Read) -> "Checksums | None":
        """Return the checksums with the present versions, or None if the tree has changed."""
        now = checksums_of(listing, self.content)
        if now.sizes != self.sizes:
            return None
        return now if now == self or content_of(listing, read) == self.content else None


def checksums_of(listing: Listing, content: int) -> Checksums:
    files = _files(listing)
    sizes = ascii([(name, listing[name].size) for name in files])
    versions = ascii([listing[name].version for name in files])
    return Checksums(len(files), crc32(sizes.encode()), crc32(versions.encode()), content)


def content_of(listing: Listing, read: Read) -> int:
    checksum = 0
    for name in _files(listing):
        for piece in read(name):
            checksum = crc32(piece, checksum)
    return checksum


def listing_of(path: str) -> Listing:
    """List a file or folder on this machine."""
    return {
        name: Member(None) if stat.S_ISDIR(each.st_mode) else Member(each.st_size, each.st_mtime_ns)
        for name, each in members(path).items()
    }


def reader_of(path: str, open_file: Callable[[str], BinaryIO] = FileIO) -> Read:
    """Return what reads the members of a file or folder, by default on this machine."""

    def read(name: str) -> Iterator[bytes]:
        with open_file(below(path, name)) as file:
            while piece := file.read(_PIECE_BYTES):
                yield piece

    return read


def _files(listing: Listing) -> list[str]:
    """Return the files' names, less the bytecode that importing a module leaves in a folder."""
    files = (name for name, member in listing.items() if member.size is not None)
    return sorted(name for name in files if "__pycache__" not in name.split(os.sep)[:-1])
