"""A small file or folder as bytes, so that it can travel inside a log or a manifest."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable

from . import fields

_FOLDER, _FILE, _PROGRAM = b"d", b"f", b"x"
_MEMBER_OVERHEAD_BYTES = 32
_PIECE_BYTES = 1024 * 1024


def pack(path: str, most_bytes: int) -> bytes | None:
    """`path` with its links followed, or None if that takes more than `most_bytes`."""
    parts: list[bytes] = []
    members = [""]
    for member in members:
        source = os.path.join(path, member) if member else path
        status = os.stat(source)
        most_bytes -= _MEMBER_OVERHEAD_BYTES + len(member)
        if stat.S_ISDIR(status.st_mode):
            members += (os.path.join(member, name) for name in sorted(os.listdir(source)))
            parts += os.fsencode(member), _FOLDER, b""
        elif stat.S_ISREG(status.st_mode) and status.st_size <= most_bytes:
            most_bytes -= status.st_size
            kind = _PROGRAM if status.st_mode & stat.S_IXUSR else _FILE
            with open(source, "rb") as file:
                parts += os.fsencode(member), kind, file.read()
        else:
            return None
        if most_bytes < 0:
            return None
    return fields.join(parts)


def pack_bytes(data: bytes) -> bytes:
    """A plain file that holds `data`."""
    return fields.join([b"", _FILE, data])


def file_bytes(packed: bytes) -> bytes | None:
    """The content, or None for a folder."""
    _, kind, data, *_ = fields.split(packed)
    return None if kind == _FOLDER else data


def unpack(packed: bytes, path: str) -> None:
    parts = fields.split(packed)
    for at in range(0, len(parts), 3):
        member, kind, data = parts[at : at + 3]
        target = os.path.join(path, os.fsdecode(member)) if member else path
        if kind == _FOLDER:
            os.mkdir(target)
            continue
        mode = 0o777 if kind == _PROGRAM else 0o666
        with open(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(data)


def copy_range(source: str, start: int, length: int, path: str) -> None:
    with open(source, "rb") as whole, open(path, "xb") as part:
        whole.seek(start)
        while length:
            piece = whole.read(min(length, _PIECE_BYTES))
            if not piece:
                raise OSError(f"{source} has become shorter since it was split")
            length -= part.write(piece)


def copy(source: str, path: str) -> None:
    """A file or folder, with its links followed."""
    import shutil

    if os.path.isdir(source):
        shutil.copytree(source, path, dirs_exist_ok=True)
    else:
        shutil.copy2(source, path)


def put_in_place(path: str, write: Callable[[str], None]) -> None:
    """Have `write` make a file or folder, and move it to `path` once it is whole and safe.

    A folder is merged into one that exists, file by file.
    """
    import tempfile

    os.makedirs(os.path.dirname(path), exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".swath-", dir=os.path.dirname(path)) as beside:
        write(f"{beside}/draft")
        moves = [(f"{beside}/draft", path)]
        for draft, target in moves:
            if os.path.isdir(draft):
                os.makedirs(target, exist_ok=True)
                moves += ((f"{draft}/{name}", f"{target}/{name}") for name in os.listdir(draft))
                continue
            with open(draft, "rb") as file:
                os.fsync(file.fileno())
            os.replace(draft, target)
