"""Defines the few operations that a store is built on."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol


class Volume(Protocol):
    """A volume reads and writes the files of one store, wherever they lie.

    Paths are relative, with slashes. Failures raise StoreError. Any thread may call.
    """

    @property
    def lag_seconds(self) -> float:
        """Return how long another host's writes can stay unseen."""

    @property
    def pace_seconds(self) -> float:
        """Return the least time between two looks for news, which is 0 where requests are free."""

    def locate(self, path: str) -> str:
        """Return the name under which the nodes know a path."""

    def create(self, path: str, pieces: Iterable[bytes]) -> bool:
        """Write a file durably, unless it exists. Of two rivals, one gets True."""

    def replace(self, path: str, data: bytes) -> None:
        """Write a file so that a reader sees all of it or none."""

    def append(self, path: str, pieces: Iterable[bytes], *, sync: bool) -> int:
        """Add to a file that only the caller writes. Return the offset where the pieces begin."""

    def remove(self, path: str) -> None:
        """Remove a file. One that does not exist is no error."""

    def make_folder(self, path: str) -> None: ...

    def link(self, folder: str, targets: Mapping[str, str]) -> None:
        """Give files and folders, of the store or by absolute path, these names in `folder`.

        A folder becomes a folder of links, since not every scheduler follows a link to one.
        """

    def remove_folder(self, path: str) -> None:
        """Remove a folder with all that is in it, but not what links point to."""

    def list(self, folder: str) -> list[str]:
        """Return the names in a folder, or none if it does not exist."""

    def size(self, path: str) -> int: ...

    def measure(self, paths: Sequence[str]) -> Sequence[Sequence[int]]:
        """Return the count of the files at or below each path, and two sums of their bytes.

        The second is of the files that have another hard link, and the first of the others.
        """

    def age(self, path: str) -> float | None:
        """Return the seconds since a file was last written, by the store's own clock.

        Return None if it has no such clock, or if the caller may not write and so cannot read it.
        """

    def read(self, path: str, offset: int = 0, size: int | None = None) -> bytes:
        """Read bytes no staler than the last `size` of the file, or `list` of its folder.

        A file that does not exist is empty.
        """

    def reread(self, path: str, offset: int, size: int) -> bytes:
        """Read bytes that were there before, so that a cache may answer."""

    def expect(self, ranges: Iterable[tuple[str, int, int]]) -> None:
        """Announce paths, offsets and sizes to be read soon, so they may be fetched together."""

    def close(self) -> None: ...
