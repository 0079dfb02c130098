"""This module keeps the specs of unfinished tasks: in memory, and then only in a manifest."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain
from zlib import crc32

from swath.formats.manifest import Entry, Header, Layout
from swath.model.errors import StoreError
from swath.state.tasks import PAGE_SIZE, TaskTable
from swath.store.volumes.volume import Volume

_MOST_BYTES_IN_MEMORY = 128 * 1024 * 1024
_CHECKSUM_BYTES = 4  # just before each spec in a manifest


class _Batch:
    """A batch joins specs that arrived together, and is let go when the last has left."""

    def __init__(self, data: bytes, count: int) -> None:
        self.data = data
        self.count = count


class SpecCache:
    """The cache notes in the task table where each spec lies: in a batch, or at a path."""

    def __init__(self, volume: Volume, tasks: TaskTable) -> None:
        self._volume = volume
        self._tasks = tasks
        self._bytes_in_memory = 0

    @property
    def is_full(self) -> bool:
        return self._bytes_in_memory >= _MOST_BYTES_IN_MEMORY

    def put(self, tasks: range, specs: Sequence[bytes]) -> None:
        batch, sizes, done = _Batch(b"".join(specs), len(specs)), array("Q", map(len, specs)), 0
        starts = array("Q", accumulate(sizes, initial=0))
        self._bytes_in_memory += len(batch.data)
        for page, rows in self._tasks.spans(tasks):
            (homes, offsets, lengths), count = page.specs, rows.stop - rows.start
            homes[rows] = [batch] * count
            offsets[rows], lengths[rows] = starts[done : done + count], sizes[done : done + count]
            done += count

    def get(self, task: int) -> bytes:
        page, row = self._tasks.find(task)
        homes, offsets, lengths = page.specs
        home = homes[row]
        offset = offsets[row]
        length = lengths[row]
        if isinstance(home, _Batch):
            return home.data[offset : offset + length]
        assert isinstance(home, str), "only unfinished tasks are asked for"
        # Unchecked, a changed byte would go into the next manifest under a new checksum, and run.
        for read in (self._volume.reread, self._volume.read):
            data = read(home, offset - _CHECKSUM_BYTES, _CHECKSUM_BYTES + length)
            checksum, spec = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
            if checksum == crc32(spec).to_bytes(_CHECKSUM_BYTES, "little") and len(spec) == length:
                return spec
        raise StoreError(f"{self._volume.locate(home)} is damaged. Run the same command again.")

    def entries(self, tasks: Iterable[int]) -> Iterator[Entry]:
        """Yield what a manifest says of each task's next attempt."""
        pages, retried = self._tasks.pages, self._tasks.retry_states
        for task in tasks:
            page, row = pages[task // PAGE_SIZE], task % PAGE_SIZE
            homes, offsets, lengths = page.specs
            if type(home := homes[row]) is _Batch:
                spec = home.data[offsets[row] : offsets[row] + lengths[row]]
            else:
                spec = self.get(task)
            attempt = retried[task].attempt if task in retried else 1
            yield tuple.__new__(Entry, (task, page.indices[row], attempt, spec))

    def discard(self, tasks: Iterable[int], new_home: str | None = None) -> None:
        pages = self._tasks.pages
        for task in tasks:
            homes, row = pages[task // PAGE_SIZE].specs[0], task % PAGE_SIZE
            home, homes[row] = homes[row], new_home
            if type(home) is _Batch:
                home.count -= 1
                if not home.count:
                    self._bytes_in_memory -= len(home.data)

    def write_manifest(
        self, path: str, header: Header, groups: Sequence[Sequence[int]], *, sync: bool
    ) -> int:
        """Append a manifest to `path`, and return the offset at which it begins."""
        pages, tasks = self._tasks.pages, list(chain.from_iterable(groups))
        lengths = [[pages[t // PAGE_SIZE].specs[2][t % PAGE_SIZE] for t in each] for each in groups]
        layout = Layout(header, lengths)
        start = self._volume.append(path, layout.encode(self.entries(tasks)), sync=sync)
        self.discard(tasks, path)
        for task, offset in zip(tasks, layout.spec_offsets, strict=True):
            pages[task // PAGE_SIZE].specs[1][task % PAGE_SIZE] = start + offset
        return start
