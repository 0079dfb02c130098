"""Handles the tasks' files for a dry run, which must leave the store as it is."""

from collections.abc import Callable, Iterable
from tempfile import TemporaryDirectory

from swath.formats.spec import Item
from swath.store.files.folder import FolderFiles, home_of
from swath.store.files.published import PublishedLog
from swath.store.volumes.folder import Folder
from swath.store.volumes.volume import Volume


class _NotInStore(Exception):
    """A run would now add a file to the store."""


class ReadOnlyFiles(FolderFiles):
    """Gives the files that the store has by their own paths, since those may enter a key.

    Any other file is made in a temporary folder, and only once the workflow opens it.
    """

    def __init__(self, volume: Volume, published: PublishedLog) -> None:
        super().__init__(volume)
        self.published = published
        published.is_read_only = True
        self._temporary = TemporaryDirectory(prefix="swath-dry-run-")
        self._elsewhere = FolderFiles(Folder(self._temporary.name))
        self._unmade: dict[str, tuple[str, bytes, Iterable[bytes]]] = {}  # by path

    def keep(self, name: str, identity: bytes, pieces: Iterable[bytes]) -> Item:
        path = home_of(identity, name)
        if found := self._provided(path):
            return found
        iter(pieces)  # which raises if they are of files that are gone
        self._unmade[self.locate(path)] = name, identity, pieces
        return Item(name, path)

    def local_path(self, item: Item) -> str:
        whole = item.path and self.locate(item.path)
        if unmade := self._unmade.get(whole):
            made = self._elsewhere.keep(*unmade)
            whole = self.local_path(made) if made.packed else self._elsewhere.locate(made.path)
            return self._elsewhere.local_path(item._replace(path=whole))
        try:
            return super().local_path(item)
        except _NotInStore:
            return self._elsewhere.local_path(item._replace(path=whole))

    def remove(self, path: str) -> None:
        pass

    def _make(self, path: str, write: Callable[[str], None]) -> None:
        raise _NotInStore
