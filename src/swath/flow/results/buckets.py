"""Matches globs in a bucket, and publishes to one. Failures raise OSError."""

import glob
import os
import tempfile
from collections.abc import Iterable, Iterator

from swath.buckets import is_url, join, transfer
from swath.buckets.bucket import Bucket, Object, resolve
from swath.flow.results.deliveries import MakeWay, State, unchanged
from swath.formats import globs, trees
from swath.formats.spec import Item
from swath.model.tasks import StoredFiles

_MOST_COPY_BYTES = 5 * 1024**3  # what S3 copies by itself in one request


def matching(pattern: str, alternatives: Iterable[str]) -> list[str]:
    found = {
        join(bucket.url, each)
        for bucket, key in map(resolve, alternatives)
        for each in _matches(bucket, "", key.split("/"))
    }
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
        if globs.fits(name, part):
            yield from _matches(bucket, key, rest) if rest else [key]


class BucketDelivery:
    """Is the `Delivery` to a bucket. Each object appears whole, but a folder's one by one."""

    def __init__(self, item: Item, url: str, files: StoredFiles) -> None:
        self.root = url
        self._packed = item.packed
        self._source = item.path and files.locate(item.path)
        self._origin = transfer.origin_of(item.packed or os.fsencode(self._source))
        self._bucket, self._key = resolve(url)
        self._stored = stored = transfer.members(self._source) if is_url(self._source) else {}
        if item.packed:
            folders = {name: data is None for name, data, _ in trees.packed_members(item.packed)}
        else:
            listing = transfer.listing_of(stored) if stored else files.listing(item.path)
            unchanged(item, listing, files)
            folders = {name: member.size is None for name, member in listing.items()}
        self._names = transfer.object_names(folders)
        self._there: dict[str, Object] = {}  # by URL
        self.is_folder = folders[""]
        self.file_places = {join(url, name) for name in self._names}
        self.states: dict[str, State] = {}

    def write(self, make_way: MakeWay) -> bool:
        self._look()
        there = {url: each for url, each in self._there.items() if url in self.file_places}
        current = {url for url, each in there.items() if self._origin_of(each) == self._origin}
        in_the_way = {url: self.state_of(url) for url in there if url not in current}
        # An object at a folder's own key would hide the folder, and a file would hide one.
        if self.root in self._there and self.is_folder:
            in_the_way[self.root] = self.state_of(self.root)
        elif self._there and not (self.is_folder or there):
            in_the_way[self.root] = None
        make_way(in_the_way)
        if self.root in self._there and self.is_folder:
            self.remove(self.root)
        if changed := current != self.file_places:
            self._send()
            self._look()
        states = ((url, self.state_of(url)) for url in self.file_places)
        self.states = {url: state for url, state in states if state}
        return changed

    def state_of(self, place: str) -> State | None:
        found = self._there.get(place)
        return found and (found.size, found.version)

    def remove(self, place: str) -> None:
        self._bucket.remove(self._there.pop(place).key)

    def _look(self) -> None:
        try:
            found = transfer.members(self.root)
        except FileNotFoundError:
            found = {}
        self._there = {join(self.root, name): each for name, each in found.items() if each.key}

    def _origin_of(self, found: Object) -> str:
        return found.origin or (self._bucket.find(found.key) or found).origin

    def _send(self) -> None:
        stored = self._stored
        in_same_bucket = stored and resolve(self._source)[0] is self._bucket
        if in_same_bucket and all(each.size <= _MOST_COPY_BYTES for each in stored.values()):
            for name, each in stored.items():
                self._bucket.copy(each.key, f"{self._key}/{name}".rstrip("/"))
            return
        with tempfile.TemporaryDirectory(prefix="swath-") as folder:
            source = f"{folder}/output" if self._packed or stored else self._source
            if self._packed:
                trees.unpack(self._packed, source)
            elif stored:
                transfer.download(self._source, source)
            transfer.upload(source, self.root, self._origin)
