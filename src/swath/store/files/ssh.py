"""Handles the tasks' files for a store on a login node."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from swath.buckets import is_url
from swath.formats import checksums
from swath.formats.walking import below
from swath.model.errors import StoreError
from swath.model.units import MIB, format_size
from swath.store.files import parcels
from swath.store.files.folder import FolderFiles, home_of
from swath.store.files.parcels import Member
from swath.store.files.remote import RemoteFiles
from swath.store.volumes.ssh import SshVolume

_WORTH_A_WORD_BYTES = 50 * MIB
_PIECE_BYTES = 4 * MIB


class SshFiles(RemoteFiles):
    """Copies the tasks' files to and from a login node, in parcels."""

    def __init__(self, volume: SshVolume, cache: FolderFiles, say: Callable[[str], None]) -> None:
        super().__init__(volume, volume.login.name, cache)
        self._call = volume.login.call
        self._say = say

    def locate(self, path: str) -> str:
        """Return a path on this machine. A file of the store is fetched first."""
        if _is_stored(path):
            copy = home_of(os.fsencode(path), os.path.basename(path))
            self._cache.provide(copy, partial(self.copy_to, path))
            path = copy
        return self._cache.locate(path)

    def copy_to(self, path: str, target: str) -> None:
        if not _is_stored(path):
            super().copy_to(path, target)
            return
        source = self._volume.locate(path)
        members = self._call(parcels.members_of, source)
        self._announce(f"fetching {os.path.basename(path)} from", members)
        parcels.copy(members, self._call, source, parcels.here, target)

    def listing(self, path: str) -> checksums.Listing:
        if not _is_stored(path):
            return super().listing(path)
        members = self._call(parcels.members_of, self._volume.locate(path))
        return {name: checksums.Member(size, time) for name, size, _, time in members}

    def _reader(self, path: str) -> checksums.Read:
        def read(name: str) -> Iterator[bytes]:
            source = self._volume.locate(below(path, name))
            size = self._volume.size(below(path, name))
            for start in range(0, size, _PIECE_BYTES):
                piece = "", start, min(_PIECE_BYTES, size - start)
                yield from self._call(parcels.read, source, [piece])

        return read

    def _put(self, source: str, members: Sequence[Member], state: bytes) -> str:
        path = home_of(state, os.path.basename(source))
        try:
            there = self.listing(path)
        except FileNotFoundError:
            there = {}
        if any(name not in there or there[name].size != size for name, size, _, _ in members):
            if there:
                self._volume.remove_folder(os.path.dirname(path))
            self._announce(f"sending {source} to", members)
            self._upload(members, source, path)
        return path

    def _upload(self, members: Sequence[Member], source: str, path: str) -> None:
        """Upload `source`, whose folder in the store appears with all of it or not at all."""
        locate = self._volume.locate
        folder, name = os.path.split(path)
        draft = f"{folder}.{os.urandom(4).hex()}"
        self._volume.make_folder(draft)
        try:
            parcels.copy(members, parcels.here, source, self._call, locate(f"{draft}/{name}"))
            self._call(parcels.settle, locate(draft), locate(folder))
        except BaseException:
            with suppress(StoreError):
                self._volume.remove_folder(draft)
            raise

    def _announce(self, what: str, members: Sequence[Member]) -> None:
        size = parcels.size_of(members)
        if size >= _WORTH_A_WORD_BYTES:
            self._say(f"{what} {self._name} ({format_size(size)}).")


def _is_stored(path: str) -> bool:
    return bool(path) and not (os.path.isabs(path) or is_url(path))
