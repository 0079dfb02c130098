"""Copies a file or folder between two machines, in parcels of a bounded size.

Both ends run this module, so it travels: see `transport.ssh.agent`. Each step may run twice.
"""

import os
import shutil
import stat
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from swath.formats import walking

_PARCEL_BYTES = 4 * 1024 * 1024
_MEMBER_OVERHEAD_BYTES = 1024

Member = Sequence[Any]  # its name below the root; its size, or None for a folder; mode; mtime
Piece = Sequence[Any]  # a member's name, an offset and a size
Side = Callable[..., Any]  # calls a function of this module on one of the machines


def here(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def copy(members: Sequence[Member], giver: Side, source: str, taker: Side, target: str) -> None:
    """Copy `source` to `target`, which must be new. Files keep their time and executable bits."""
    if folders := [name for name, size, _, _ in members if size is None]:
        taker(make_folders, target, folders)
    for pieces in _parcels(members):
        taker(write, target, pieces, giver(read, source, pieces))
    taker(finish, target, [member for member in members if member[1] is not None])


def members_of(root: str) -> list[Member]:
    """List the files and folders of a tree. Links are followed, and anything else is left out."""
    return [
        [name, None, 0, 0]
        if stat.S_ISDIR(status.st_mode)
        else [name, status.st_size, status.st_mode & 0o111, status.st_mtime_ns]
        for name, status in walking.members(root).items()
    ]


def size_of(members: Sequence[Member]) -> int:
    return sum(size or 0 for _, size, _, _ in members)


def make_folders(root: str, names: Sequence[str]) -> None:
    for name in names:
        os.makedirs(_join(root, name), exist_ok=True)


def read(root: str, pieces: Sequence[Piece]) -> list[bytes]:
    found = []
    for name, offset, size in pieces:
        with open(_join(root, name), "rb") as file:
            file.seek(offset)
            found.append(file.read(size))
        if len(found[-1]) < size:
            raise OSError(f"{file.name} became shorter while it was copied")
    return found


def write(root: str, pieces: Sequence[Piece], data: Sequence[bytes]) -> None:
    for number, (name, offset, _) in enumerate(pieces):
        with open(os.open(_join(root, name), os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
            file.seek(offset)
            file.write(data[number])


def finish(root: str, files: Sequence[Member]) -> None:
    for name, _, program_bits, mtime in files:
        with open(_join(root, name), "rb") as file:
            if program_bits:
                os.chmod(file.name, os.stat(file.name).st_mode | program_bits & 0o111)
            os.utime(file.name, ns=(mtime, mtime))
            os.fsync(file.fileno())


def settle(draft: str, folder: str) -> None:
    """Give a folder its name, unless a rival or an earlier try has."""
    try:
        os.rename(draft, folder)
    except OSError:
        shutil.rmtree(draft, ignore_errors=True)
        if not os.path.isdir(folder):
            raise


def _parcels(members: Sequence[Member]) -> Iterator[list[Piece]]:
    pieces: list[Piece] = []
    filled = 0
    for name, size, _, _ in members:
        for offset in () if size is None else range(0, size or 1, _PARCEL_BYTES):
            pieces.append((name, offset, min(size - offset, _PARCEL_BYTES)))
            filled += pieces[-1][2] + _MEMBER_OVERHEAD_BYTES
            if filled >= _PARCEL_BYTES:
                yield pieces
                pieces, filled = [], 0
    if pieces:
        yield pieces


def _join(root: str, name: str) -> str:
    if os.path.isabs(name) or ".." in name.split("/"):  # the other machine chose it
        raise OSError(f"{name!r} would lie outside {root}")
    return walking.below(root, name)
