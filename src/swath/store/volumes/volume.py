"""The few operations that a store is built on."""

from collections.abc import Iterable, Mapping
from typing import Protocol


class Volume(Protocol):
    """Paths are relative, with slashes. Failures raise StoreError. Any thread may call."""

    @property
    def lag_seconds(self) -> float:
        """How long what another host wrote can stay unseen."""

    @property
    def pace_seconds(self) -> float:
        """Not 0 where each request costs: then the least time between two looks for news."""

    def locate(self, path: str) -> str:
        """The name under which the nodes know a path."""

    def create(self, path: str, pieces: Iterable[bytes]) -> bool:
        """Durably, and only if it does not exist yet. Of two rivals, one gets True."""

    def replace(self, path: str, data: bytes) -> None:
        """So that a reader sees all of it or none."""

    def append(self, path: str, pieces: Iterable[bytes], *, sync: bool) -> int:
        """To a file that only the caller writes. Returns the offset at which they begin."""

    def remove(self, path: str) -> None:
        """A file. One that does not exist is no error."""

    def make_folder(self, path: str) -> None: ...

    def link(self, folder: str, targets: Mapping[str, str]) -> None:
        """Give files and folders, of the store or by absolute path, these names in `folder`.

        A folder becomes a folder of links, since not every scheduler follows a link to one.
        """

    def remove_folder(self, path: str) -> None:
        """With all that is in it, but not what links point to."""

    def list(self, folder: str) -> list[str]:
        """Empty if the folder does not exist."""

    def size(self, path: str) -> int: ...

    def read(self, path: str, offset: int = 0, size: int | None = None) -> bytes:
        """No staler than the last `size`, or `list` of its folder. Empty if it does not exist."""

    def reread(self, path: str, offset: int, size: int) -> bytes:
        """Bytes that were there before, so that a cache may answer."""

    def expect(self, ranges: Iterable[tuple[str, int, int]]) -> None:
        """These paths, offsets and sizes will be read soon, so they may be fetched together."""

    def close(self) -> None: ...
