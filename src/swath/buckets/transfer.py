"""Copies files and folders to and from URLs, in pieces. A folder is the objects below its key."""

from __future__ import annotations

import errno
import io
import os
import stat
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from hashlib import blake2b
from typing import BinaryIO, TypeVar

from ..formats import walking
from ..formats.checksums import Listing, Member
from .bucket import PIECE_BYTES, PIECES_AT_A_TIME, Bucket, Object, resolve
from .ranged import RangedFile

EMPTY = ".swath-empty"  # stands in an empty folder, which a bucket could not hold otherwise

_T = TypeVar("_T")
_R = TypeVar("_R")


def members(url: str) -> dict[str, Object]:
    """Return the objects at a URL by their paths below it. A lone file has the path ""."""
    bucket, key = resolve(url)
    if key and (found := bucket.find(key)):
        return {"": found}
    below = {each.key[len(key) :].lstrip("/"): each for each in bucket.below(key)}
    if not below:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), url)
    # Other tools write an empty object named like the folder, for a folder.
    folders = {folder for name in below for folder in walking.folders_above(name)}
    files = {name: each for name, each in below.items() if name and name not in folders}
    return files or {EMPTY: Object("", 0, 0, "")}


def listing_of(found: dict[str, Object]) -> Listing:
    """Return `members` as the files and folders that a download would make."""
    listing = {"": Member(None)}
    for name, each in sorted(found.items()):
        listing.update(dict.fromkeys(walking.folders_above(name), Member(None)))
        if os.path.basename(name) != EMPTY:
            listing[name] = Member(each.size, int(each.time) * 10**9, each.version)
    return listing


def state(url: str) -> bytes:
    """Return a digest that changes when the content at a URL does."""
    return state_of(members(url))


def state_of(found: dict[str, Object]) -> bytes:
    versions = [(name, each.size, each.version) for name, each in sorted(found.items())]
    return blake2b(ascii(versions).encode(), digest_size=16).digest()


def download(url: str, target: str) -> None:
    """Copy a file or folder from a URL. Each file gets its object's time."""
    bucket, found = resolve(url)[0], members(url)
    if "" in found:
        _download(bucket, found[""], target)
        return

    def fetch(name: str) -> None:
        path = os.path.join(target, name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        if os.path.basename(name) != EMPTY:
            _download(bucket, bucket.find(found[name].key) or found[name], path)

    _for_each(fetch, found)


def download_range(url: str, start: int, length: int, target: str) -> None:
    bucket, key = resolve(url)
    _download(bucket, Object(key, length, 0, ""), target, start)


def origin_of(identity: bytes) -> str:
    return blake2b(identity, digest_size=16).hexdigest()


def upload(source: str, url: str, origin: str = "") -> Listing:
    """Return the files that went. A copy keeps the `origin`, which by default stands for `url`."""
    bucket, key = resolve(url)
    origin = origin or origin_of(os.fsencode(url))

    def send(name: str) -> Member:
        own_key = walking.below(key, name)
        if os.path.basename(name) == EMPTY:
            bucket.write_file(own_key, io.BytesIO(), origin=origin)
            return Member(None)
        with open(walking.below(source, name), "rb") as file:
            status = os.fstat(file.fileno())
            is_program = bool(status.st_mode & stat.S_IXUSR)
            version = bucket.write_file(own_key, file, origin=origin, executable=is_program)
        return Member(status.st_size, tag=version)

    found = walking.members(source).items()
    names = object_names({name: stat.S_ISDIR(status.st_mode) for name, status in found})
    return dict(zip(names, _for_each(send, names)))


def object_names(folders: Mapping[str, bool]) -> list[str]:
    """Return what `members` names after `upload`: each file, and a mark in each empty folder.

    `folders` says of each member of the tree whether it is a folder.
    """
    filled = {os.path.dirname(name) for name in folders if name}
    names = (name for name in folders if name not in filled)
    return [os.path.join(name, EMPTY) if folders[name] else name for name in names]


def open_url(url: str, buffer_bytes: int = PIECE_BYTES) -> BinaryIO:
    bucket, key = resolve(url)
    raw = RangedFile(partial(bucket.read, key), lambda: members(url)[""].size)
    return io.BufferedReader(raw, buffer_bytes)


def _download(bucket: Bucket, source: Object, target: str, start: int = 0) -> None:
    def fetch(offset: int) -> None:
        size = min(PIECE_BYTES, source.size - offset)
        data = bucket.read(source.key, start + offset, size, source.version)
        if len(data) < size:
            raise OSError(f"{bucket.url}/{source.key} has become shorter")
        with open(target, "r+b") as file:
            file.seek(offset)
            file.write(data)

    mode = 0o777 if source.executable else 0o666
    os.close(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode))
    _for_each(fetch, range(0, source.size, PIECE_BYTES))
    if source.time:
        os.utime(target, (source.time, source.time))


def _for_each(act: Callable[[_T], _R], items: Iterable[_T]) -> list[_R]:
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(PIECES_AT_A_TIME, "swath-transfer") as pool:
        return list(pool.map(act, items))
