"""Files and folders to and from URLs, a piece at a time. A folder is the objects below its key."""

from __future__ import annotations

import errno
import io
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from hashlib import blake2b
from typing import BinaryIO, TypeVar

from .bucket import PIECE_BYTES, PIECES_AT_A_TIME, Bucket, Object, resolve
from .ranged import RangedFile

EMPTY = ".swath-empty"  # stands in an empty folder, which a bucket could not hold otherwise

_T = TypeVar("_T")


def members(url: str) -> dict[str, Object]:
    """By path within the folder. A file is its own only member, with the path ""."""
    bucket, key = resolve(url)
    if key and (found := bucket.find(key)):
        return {"": found}
    below = {each.key[len(key) :].lstrip("/"): each for each in bucket.below(key)}
    if not below:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), url)
    # Other tools write an empty object named like the folder, for a folder.
    folders = {name[:at] for name in below for at, letter in enumerate(name) if letter == "/"}
    files = {name: each for name, each in below.items() if name and name not in folders}
    return files or {EMPTY: Object("", 0, 0, "")}


def state(url: str) -> bytes:
    """It changes when the content does."""
    versions = [(name, each.size, each.version) for name, each in sorted(members(url).items())]
    return blake2b(ascii(versions).encode(), digest_size=16).digest()


def download(url: str, target: str) -> None:
    """Each file gets its object's time."""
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


def upload(source: str, url: str, origin: str = "", *, names: Iterable[str] = ()) -> None:
    """Links are followed. A copy keeps the `origin`, which by default stands for `url`.

    `names` are the members to send; by default all.
    """
    bucket, key = resolve(url)
    origin = origin or origin_of(os.fsencode(url))

    def send(name: str) -> None:
        path, own_key = (f"{source}/{name}", f"{key}/{name}") if name else (source, key)
        if os.path.basename(name) == EMPTY:
            bucket.write_file(own_key, io.BytesIO(), origin=origin)
            return
        mode = os.stat(path).st_mode
        if not stat.S_ISREG(mode):
            raise OSError(errno.EINVAL, "it is neither a file nor a folder", path)
        with open(path, "rb") as file:
            bucket.write_file(own_key, file, origin=origin, executable=bool(mode & stat.S_IXUSR))

    _for_each(send, names or list(local_members(source)))


def local_members(path: str) -> Iterator[str]:
    """What `members` would name after `upload`."""
    if not os.path.isdir(path):
        yield ""
        return
    for top, folders, names in os.walk(path, onerror=_fail, followlinks=True):
        for name in names if names or folders else [EMPTY]:
            yield os.path.relpath(os.path.join(top, name), path)


def _fail(error: OSError) -> None:
    """Otherwise `os.walk` leaves out a folder that it cannot read."""
    raise error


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


def _for_each(act: Callable[[_T], None], items: Iterable[_T]) -> None:
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(PIECES_AT_A_TIME, "swath-transfer") as pool:
        list(pool.map(act, items))


def is_copy(path: str, url: str) -> bool:
    """Whether downloading it there again would change nothing."""
    stored = members(url)
    if set(local_members(path)) != stored.keys():
        return False
    for name, member in stored.items():
        if os.path.basename(name) != EMPTY:
            status = os.stat(os.path.join(path, name) if name else path)
            if (status.st_size, status.st_mtime) != (member.size, member.time):
                return False
    return True
