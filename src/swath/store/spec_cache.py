"""Keeps the specs of unfinished tasks: in memory until a manifest holds them, then only there."""

from array import array
from collections.abc import Callable, Iterator, Sequence
from zlib import crc32

from swath.formats.manifest import Entry, Header, Layout
from swath.model.errors import StoreError
from swath.store.volumes.volume import Volume

_MOST_BYTES_IN_MEMORY = 128 * 1024 * 1024
_CHECKSUM_BYTES = 4  # just before each spec in a manifest


class _Batch:
    """Specs that arrived together, as one string, which is let go when the last has left."""

    def __init__(self, data: bytes, count: int) -> None:
        self.data = data
        self.count = count


class SpecCache:
    def __init__(self, volume: Volume) -> None:
        self._volume = volume
        self._homes: list[_Batch | str | None] = []  # by task, as are the next two
        self._offsets = array("Q")
        self._lengths = array("Q")
        self._bytes_in_memory = 0

    @property
    def is_full(self) -> bool:
        return self._bytes_in_memory >= _MOST_BYTES_IN_MEMORY

    def put(self, tasks: Sequence[int], specs: Sequence[bytes]) -> None:
        if not tasks:
            return
        missing = max(0, max(tasks) + 1 - len(self._homes))
        self._homes += [None] * missing
        self._offsets.extend([0] * missing)
        self._lengths.extend([0] * missing)
        batch = _Batch(b"".join(specs), len(specs))
        self._bytes_in_memory += len(batch.data)
        offset = 0
        for task, spec in zip(tasks, specs, strict=True):
            self._homes[task], self._offsets[task], self._lengths[task] = batch, offset, len(spec)
            offset += len(spec)

    def get(self, task: int) -> bytes:
        home, offset, length = self._homes[task], self._offsets[task], self._lengths[task]
        if isinstance(home, _Batch):
            return home.data[offset : offset + length]
        assert home, "only unfinished tasks are asked for"
        # Unchecked, a changed byte would go into the next manifest under a new checksum, and run.
        for read in (self._volume.reread, self._volume.read):
            data = read(home, offset - _CHECKSUM_BYTES, _CHECKSUM_BYTES + length)
            checksum, spec = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
            if checksum == crc32(spec).to_bytes(_CHECKSUM_BYTES, "little") and len(spec) == length:
                return spec
        raise StoreError(f"{self._volume.locate(home)} is damaged. Run the same command again.")

    def discard(self, task: int) -> None:
        if task >= len(self._homes):  # it was reused, so it never lay here
            return
        home, self._homes[task] = self._homes[task], None
        if isinstance(home, _Batch):
            home.count -= 1
            if not home.count:
                self._bytes_in_memory -= len(home.data)

    def write_manifest(
        self,
        path: str,
        header: Header,
        groups: Sequence[Sequence[int]],
        index_and_attempt: Callable[[int], tuple[int, int]],
        *,
        sync: bool,
    ) -> int:
        """Append it to `path`, and return the offset at which it begins."""
        tasks = [task for group in groups for task in group]
        layout = Layout(header, [[self._lengths[task] for task in group] for group in groups])

        def entries() -> Iterator[Entry]:
            for task in tasks:
                yield Entry(task, *index_and_attempt(task), self.get(task))

        start = self._volume.append(path, layout.encode(entries()), sync=sync)
        for task, offset in zip(tasks, layout.spec_offsets, strict=True):
            self.discard(task)
            self._homes[task], self._offsets[task] = path, start + offset
        return start
