"""The real files in a store, as the driver's host sees them. See `model.tasks.StoredFiles`."""

import os
import shutil
from collections.abc import Callable, Iterable
from itertools import chain

from swath.buckets import is_url
from swath.formats import spec, trees
from swath.formats.spec import Item
from swath.model.errors import StoreError
from swath.model.tasks import make_key
from swath.store.volume import Volume


class FolderFiles:
    def __init__(self, volume: Volume) -> None:
        self.folder = volume.locate("")
        self._volume = volume

    def exists(self, path: str) -> bool:
        return os.path.exists(self._volume.locate(path))

    def locate(self, path: str) -> str:
        return path if is_url(path) else self._volume.locate(path)

    def for_task(self, item: Item) -> Item:
        return item

    def local_path(self, item: Item) -> str:
        name, length = os.path.basename(item.name), item.length
        if item.packed:
            path = home_of(make_key(item.packed), name)
            self.make(path, lambda target: trees.unpack(item.packed, target))
            return self._volume.locate(path)
        if is_url(item.path):
            from swath.buckets.copies import local_copy

            try:
                return local_copy(item.path, name, item.start, length)
            except OSError as error:
                raise StoreError(f"cannot fetch {item.path}: {error.strerror or error}.") from None
        whole = self._volume.locate(item.path)
        if length is None:
            return whole
        state = b"%d %d %d" % (os.stat(whole).st_mtime_ns, item.start, length)
        path = home_of(make_key(os.fsencode(whole), state), name)
        self.make(path, lambda target: trees.copy_range(whole, item.start, length, target))
        return self._volume.locate(path)

    def copy_to(self, path: str, target: str) -> None:
        if is_url(path):
            from swath.buckets import transfer

            transfer.download(path, target)
        else:
            trees.copy(self.locate(path), target)

    def is_copy(self, path: str, target: str) -> bool:
        if is_url(path):
            from swath.buckets import transfer

            return transfer.is_copy(target, path)
        return _listing(target) == _listing(self.locate(path))

    def keep(self, name: str, identity: bytes, pieces: Iterable[bytes]) -> Item:
        path = home_of(identity, name)
        if self.exists(path):
            return Item(name, path)
        front, rest = b"", iter(pieces)
        while len(front) <= spec.PACKED_BYTES:
            if (piece := next(rest, None)) is None:
                return Item(name, packed=trees.pack_bytes(front))
            front += piece

        def write(target: str) -> None:
            with open(target, "xb") as file:
                file.writelines(chain([front], rest))
                file.flush()
                os.fsync(file.fileno())

        self.make(path, write)
        return Item(name, path)

    def remove(self, path: str) -> None:
        self._volume.remove_folder(os.path.dirname(path))

    def make(self, path: str, write: Callable[[str], None]) -> None:
        """Its folder appears with the whole file in it, or not at all."""
        if self.exists(path):
            return
        folder, name = os.path.split(path)
        draft = f"{folder}.{os.urandom(4).hex()}"
        self._volume.make_folder(draft)
        try:
            write(self._volume.locate(f"{draft}/{name}"))
            os.rename(self._volume.locate(draft), self._volume.locate(folder))
        except OSError as error:
            if not self.exists(path):  # otherwise another run was faster
                raise StoreError(f"cannot make {name} in {self.folder}: {error}.") from None
        finally:
            shutil.rmtree(self._volume.locate(draft), ignore_errors=True)


def _listing(path: str) -> object:
    if os.path.isdir(path):
        return {name: _listing(os.path.join(path, name)) for name in os.listdir(path)}
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns


def home_of(identity: bytes, name: str) -> str:
    digest = make_key(identity, os.fsencode(name)).hex()
    return f"files/{digest[:2]}/{digest[2:]}/{name}"
