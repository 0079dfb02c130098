"""Globs and publishing, where the place is a URL. Failures raise OSError."""

import glob
import os
import tempfile
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from swath.buckets import is_url, join, transfer
from swath.buckets.bucket import Bucket, resolve
from swath.formats import trees
from swath.formats.spec import Item

_MOST_COPY_BYTES = 5 * 1024**3  # what S3 copies by itself in one request


def matching(pattern: str, alternatives: Iterable[str]) -> list[str]:
    found = set()
    for bucket, key in map(resolve, alternatives):
        found |= {join(bucket.url, each) for each in _matches(bucket, "", key.split("/"))}
    if not found:
        raise OSError(f"no object matches {pattern!r}")
    return sorted(found)


def _matches(bucket: Bucket, folder: str, parts: list[str]) -> Iterator[str]:
    part, *rest = parts
    if rest and not glob.has_magic(part):
        yield from _matches(bucket, f"{folder}/{part}".lstrip("/"), rest)
        return
    objects, folders = bucket.children(folder)
    if part == "**":
        yield from _matches(bucket, folder, rest or ["*"])
        part, rest = "*", parts
    for key in folders if rest else [*folders, *(each.key for each in objects)]:
        name = key.rpartition("/")[2]
        if fnmatchcase(name, part) and (part.startswith(".") or not name.startswith(".")):
            yield from _matches(bucket, key, rest) if rest else [key]


def publish(item: Item, url: str) -> None:
    """`item.path` is absolute or a URL. Each object appears whole, but a folder's one by one."""
    bucket, key = resolve(url)
    origin = transfer.origin_of(item.packed or os.fsencode(item.path))
    try:
        before = transfer.members(url)
    except FileNotFoundError:
        before = {}

    def is_there(names: Iterable[str]) -> bool:
        return before.keys() == set(names) and all(
            (each.origin or (bucket.find(each.key) or each).origin) == origin
            for each in before.values()
        )

    with tempfile.TemporaryDirectory(prefix="swath-") as folder:
        source = f"{folder}/output" if item.packed or is_url(item.path) else item.path
        if item.packed:
            trees.unpack(item.packed, source)
        stored = transfer.members(item.path) if is_url(item.path) else {}
        names = set(stored or transfer.local_members(source))
        if is_there(names):
            return
        near = stored and resolve(item.path)[0] is bucket
        if near and all(each.size <= _MOST_COPY_BYTES for each in stored.values()):
            for name, each in stored.items():
                bucket.copy(each.key, f"{key}/{name}".rstrip("/"))
        else:
            if stored:
                transfer.download(item.path, source)
            transfer.upload(source, url, origin)
    for name in before.keys() - names:
        if before[name].key:
            bucket.remove(before[name].key)
