"""Opens a file that a user has named, unpacks it, and tells what it is by its first bytes."""

import os
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any, BinaryIO

from swath.model.errors import SwathError, explaining

HEAD_BYTES = 512
PIECE_BYTES = 128 * 1024

# Each with a command that makes text of it, where there is one.
_FORMATS = {
    "gzip data": (rb"\x1f\x8b\x08", "gzip -dc"),
    "bzip2 data": (rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", "bzip2 -dc"),
    "xz data": (rb"\xfd7zXZ\0", "xz -dc"),
    "Zstandard data": (rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", "zstd -dc"),
    "LZ4 data": (rb"\x04\x22\x4d\x18|\x02\x21\x4c\x18", "lz4 -dc"),
    "LZMA data": (rb"\x5d\0\0.{2}(\xff{8}|.{5}\0{3})", "lzma -dc"),
    "lzip data": (rb"LZIP\x01", "lzip -dc"),
    "lzop data": (rb"\x89LZO\0", "lzop -dc"),
    "data from compress": (rb"\x1f\x9d", "gzip -dc"),
    "zlib data": (rb"\x78([\x01\x9c]|\xda[^\x80-\xbf])", "pigz -dc"),
    "Snappy data": (rb"\xff\x06\0\0sNaPpY", ""),
    "a zip archive or a workbook": (rb"PK(\x03\x04|\x05\x06)", ""),
    "a 7-Zip archive": (rb"7z\xbc\xaf\x27\x1c", "7z x -so FILE"),
    "a RAR archive": (rb"Rar!\x1a\x07", ""),
    "a tar archive": (rb".{257}ustar(\0|  \0)", "tar -xOf FILE"),
    "an .xls workbook, or one with a password": (rb"\xd0\xcf\x11\xe0\xa1\xb1", ""),
    "a Parquet file": (rb"PAR1[\x15\x19]", ""),
    "an Arrow file": (rb"ARROW1\0|FEA1\0", ""),
    "an ORC file": (rb"ORC[\0-\x08\x11]", ""),
    "an Avro file": (rb"Obj\x01", ""),
    "an HDF5 or NetCDF file": (rb"\x89HDF\r\n|CDF[\x01\x02\x05]", ""),
    "a NumPy array": (rb"\x93NUMPY", ""),
    "a Python pickle": (rb"\x80[\x02-\x05][\x95\]}(c]", ""),
    "R data": (rb"(RD[AX][23]\n)?X\n\0\0\0", ""),
    "an SQLite database": (rb"SQLite format 3\0", ""),
    "a BAM or CRAM file": (rb"BAM\x01|CRAM[\x01-\x04]", "samtools view"),
    "a BCF file": (rb"BCF[\x02\x04]", "bcftools view"),
    "a PDF file": (rb"%PDF-\d", ""),
    "an image": (rb"\x89PNG\r\n|\xff\xd8\xff|II\*\0|MM\0\*", ""),
    "UTF-16 text": (rb"\xff\xfe[^\0]\0|\xfe\xff\0|([ -~]\0){8}|(\0[ -~]){8}", "iconv -f UTF-16"),
}
_MOST_WRAPPINGS = 4


def name_of(path: str) -> str:
    """Return what messages call the file. `-` is standard input."""
    return "standard input" if path == "-" else path


def refuse_address(path: str, cure: str) -> None:
    """Refuse a URL, which would otherwise pass for a path through a folder named `https:`."""
    if re.match(r"[A-Za-z][\w+.-]*://", path):
        raise SwathError(f"{path} is a web address, not a file. {cure}")


def open_input(path: str) -> BinaryIO:
    """Open a file for reading, with no buffer. `-` is standard input."""
    refuse_address(path, "Download it first, or pipe it in and give - for its name.")
    with explaining(f"cannot read {name_of(path)}", OSError):
        return open(0 if path == "-" else with_home(path), "rb", 0, closefd=path != "-")


def pieces_of(file: BinaryIO, name: str, most_bytes: int = PIECE_BYTES) -> Iterator[bytes]:
    """Yield the rest of a file in pieces, each as soon as it has arrived."""
    with explaining(f"cannot read {name}", OSError):
        while piece := os.read(file.fileno(), most_bytes):
            yield piece


def with_home(path: str) -> str:
    """Fill in `~`, which a shell leaves as it is in `--table=~/samples.csv`."""
    return path if os.path.lexists(path) else os.path.expanduser(path)


def format_of(head: bytes) -> tuple[str, str] | None:
    """Name the format of what is not plain text, and any command that makes text of it."""
    if head.isascii() and head.translate(None, b"\t\r\n").decode().isprintable():
        return None  # without compiling the signatures
    for kind, (signature, command) in _FORMATS.items():
        if re.match(signature, head, re.DOTALL):
            return kind, command
    return None


class Unpacked:
    """Gives a file's bytes, less any gzip, bzip2 or xz around them. `pieces` can be read once."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self.wrappings: list[str] = []  # the outermost first
        self._name = name
        self._look(pieces_of(file, name))
        while (found := format_of(self.head)) and len(self.wrappings) < _MOST_WRAPPINGS:
            if (wrapping := found[0].removesuffix(" data")) not in ("gzip", "bzip2", "xz"):
                break
            self.wrappings.append(wrapping)
            self._look(self._unpack(self.pieces, wrapping))

    def _look(self, pieces: Iterator[bytes]) -> None:
        front = b""
        while len(front) < HEAD_BYTES and (piece := next(pieces, None)) is not None:
            front += piece
        self.head = front[:HEAD_BYTES]
        self.pieces: Iterator[bytes] = chain([front], pieces)

    def _unpack(self, pieces: Iterator[bytes], wrapping: str) -> Iterator[bytes]:
        """Decompress by hand: BZ2File and LZMAFile take a damaged later stream for the end."""
        import bz2
        import lzma
        import zlib

        starts = {"bzip2": bz2.BZ2Decompressor, "xz": lzma.LZMADecompressor}
        stream: Any = None
        try:
            for data in pieces:
                while stream or (data := data.lstrip(b"\0")):  # streams may have padding between
                    stream = stream or starts.get(wrapping, lambda: zlib.decompressobj(31))()
                    yield (piece := stream.decompress(data, 8 * PIECE_BYTES))
                    data = getattr(stream, "unconsumed_tail", b"")
                    if stream.eof:
                        data, stream = stream.unused_data, None
                    elif not (piece or data):
                        break
            if stream:
                raise EOFError("Compressed file ended too soon")
        except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
            raise SwathError(
                f"cannot read {self._name}: {error}. Its {wrapping} data is damaged. Get it anew."
            ) from None
