"""Keeps a checkpoint in a bucket. The task works in a folder on its node, which is copied there.

A file is sent as an object that is never replaced. An index then names the objects that make up
one version of the folder. So a version is there whole or not at all, and a file that has not
changed is not sent again. The index of the highest claim counts, whatever an older execution sends.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from itertools import count

from ...buckets import transfer
from ...buckets.bucket import resolve
from ..storage.scratch_root import ScratchRoot
from .contents import Mirror, Stamp, build, contents_of
from .homes import FILES, Home

_ROUNDS = 4


class BucketHome(Home):
    """Implements `Home` for a store in a bucket."""

    copies_changes = True

    def __init__(self, url: str, scratch: str) -> None:
        super().__init__(url)
        self._bucket, self._key = resolve(url)
        self._scratch = scratch
        self._root: ScratchRoot | None = None
        self._numbers = count(1)

    def names(self) -> list[str]:
        return [each.key.rpartition("/")[2] for each in self._bucket.children(self._key)[0]]

    def make(self) -> None:
        """Do nothing, since a folder is only the start of its objects' keys."""

    def create(self, name: str, data: bytes = b"") -> bool:
        return self._bucket.create(f"{self._key}/{name}", data)

    def read(self, name: str) -> bytes:
        found = self._bucket.find(f"{self._key}/{name}")
        return self._bucket.read(found.key, 0, found.size) if found and found.size else b""

    def remove(self, name: str) -> None:
        self._bucket.remove(f"{self._key}/{name}")

    def remove_all(self) -> None:
        keys = [each.key for each in self._bucket.below(self._key)]
        for key in sorted(keys, key=lambda key: key.startswith(f"{self._key}/data/")):
            self._bucket.remove(key)

    def open(self, claim: int, confirm: Callable[[], None], *, shared: bool, nodes: bool) -> str:
        try:
            self._root = ScratchRoot(self._scratch)
        except ValueError as error:
            raise OSError(f"scratch: {error}") from None
        self._claim, self._copy = claim, self._root.path
        places = self._fetch(folder := f"{self._copy}/{FILES}")
        self._contents = contents_of(folder)
        self._mirror = Mirror(folder, self._send, patient=True)
        self._mirror.copies = {name: (self._contents[name], at) for name, at in places.items()}
        confirm()
        return self.mounts[0] if self._link_here(claim) else folder

    def save(self, confirm: Callable[[], None]) -> bool:
        """Send a new version, if the folder has changed and stands still. Say whether it did."""
        contents, still = self._mirror.catch_up(_ROUNDS)
        if not still or contents == self._contents:
            return False
        places = self._mirror.places(contents)
        index = f"index-{self._claim}-{next(self._numbers)}"
        self._bucket.write(f"{self._key}/{index}", json.dumps([contents, places]).encode())
        self._contents = contents
        self._mirror.copies = {name: self._mirror.copies[name] for name in places}
        confirm()  # so whoever comes later finds this version, and needs no earlier one
        needed = {index, *places.values()}
        names = [each.key[len(self._key) + 1 :] for each in self._bucket.below(self._key)]
        for name in sorted(set(names) - needed, reverse=True):  # an index before its files
            if (version := _version(name)) and version[0] <= self._claim:
                self.remove(name)
        return True

    def close(self) -> None:
        self._unlink_here()
        if self._root:
            self._root.close()

    def copy_to(self, target: str) -> None:
        self._fetch(target)

    def _fetch(self, target: str) -> dict[str, str]:
        """Make a folder with the newest version, and return the object of each file."""
        index = max(filter(_version, self.names()), key=_version, default="")
        try:
            stamps, places = json.loads(self.read(index) if index else "[{}, {}]")
            contents = {name: Stamp(*stamp) for name, stamp in stamps.items()}
        except (ValueError, TypeError, AttributeError):
            raise OSError(f"{self.path}/{index} is damaged") from None
        build(target, contents, lambda n, path: transfer.download(f"{self.path}/{places[n]}", path))
        return dict(places)

    def _send(self, path: str) -> str:
        name = f"data/{self._claim}-{next(self._numbers)}"
        with open(path, "rb") as file:
            self._bucket.write_file(f"{self._key}/{name}", file)
        return name


def _version(name: str) -> tuple[int, ...]:
    """Return the claim that wrote an index or a file's object, and its place among that claim's."""
    match = re.fullmatch(r"(?:index-|data/)([0-9]+)-([0-9]+)", name)
    return tuple(map(int, match.groups())) if match else ()
