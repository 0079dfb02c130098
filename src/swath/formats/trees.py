"""Copies a file or folder, also to and from bytes that can travel in a log or a manifest.

Links are followed as `walking.members` does, so a copy holds none.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterator

from . import fields
from .walking import below, members

_FOLDER, _FILE, _PROGRAM = b"d", b"f", b"x"
_MEMBER_OVERHEAD_BYTES = 32
_PIECE_BYTES = 1024 * 1024


def pack(path: str, most_bytes: int) -> bytes | None:
    """Return a file or folder as bytes, or None if that takes more than `most_bytes`."""
    parts: list[bytes] = []
    for name, status in members(path).items():
        is_folder = stat.S_ISDIR(status.st_mode)
        most_bytes -= _MEMBER_OVERHEAD_BYTES + len(name) + (0 if is_folder else status.st_size)
        if most_bytes < 0:
            return None
        if is_folder:
            parts += os.fsencode(name), _FOLDER, b""
            continue
        kind = _PROGRAM if status.st_mode & stat.S_IXUSR else _FILE
        with open(below(path, name), "rb", buffering=0) as file:
            parts += os.fsencode(name), kind, file.read()
    return fields.join(parts)


def pack_bytes(data: bytes) -> bytes:
    """Pack a plain file that holds `data`."""
    return fields.join([b"", _FILE, data])


def file_bytes(packed: bytes) -> bytes | None:
    """Return a packed file's content, or None for a folder."""
    _, kind, data, *_ = fields.split(packed)
    return None if kind == _FOLDER else data


def packed_members(packed: bytes) -> Iterator[tuple[str, bytes | None, bool]]:
    """Yield each name, its bytes or None for a folder, and whether it is a program."""
    parts = fields.split(packed)
    for at in range(0, len(parts), 3):
        name, kind, data = parts[at : at + 3]
        yield os.fsdecode(name), None if kind == _FOLDER else data, kind == _PROGRAM


def unpack(packed: bytes, path: str, modified_ns: int = 0) -> None:
    for name, data, is_program in packed_members(packed):
        target = below(path, name)
        if data is None:
            os.mkdir(target)
            continue
        mode = 0o777 if is_program else 0o666
        with open(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(data)
        if modified_ns:
            os.utime(target, ns=(modified_ns, modified_ns))


def last_modified_ns(path: str) -> int:
    """Return the time of a tree's newest file. To tools, an index older than its data is stale."""
    files = (each for each in members(path).values() if stat.S_ISREG(each.st_mode))
    return max((each.st_mtime_ns for each in files), default=0)


def set_modified(path: str, modified_ns: int) -> None:
    for name in members(path):
        os.utime(below(path, name), ns=(modified_ns, modified_ns))


def copy_range(source: str, start: int, length: int, path: str) -> None:
    with open(source, "rb") as whole, open(path, "xb") as part:
        whole.seek(start)
        while length:
            piece = whole.read(min(length, _PIECE_BYTES))
            if not piece:
                raise OSError(f"{source} has become shorter since it was split")
            length -= part.write(piece)


def copy(source: str, path: str, copy_file: Callable[[str, str], object] | None = None) -> None:
    """Copy files with their mode and time. Folders are made anew, so they take on a setgid bit."""
    import shutil

    for name, status in members(source).items():
        if stat.S_ISDIR(status.st_mode):
            os.makedirs(below(path, name), status.st_mode & 0o777 | 0o700, exist_ok=True)
        else:
            (copy_file or shutil.copy2)(below(source, name), below(path, name))
