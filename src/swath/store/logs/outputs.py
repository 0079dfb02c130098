"""This module reads tasks' output from the logs. Memory holds only a reference: one integer."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from swath.formats import frames, log
from swath.formats.log import Chunk, Record, Stream, TaskEnd
from swath.model.errors import StoreError
from swath.model.tasks import NO_OUTPUT
from swath.store.volumes.volume import Volume

_OFFSET_BITS = 44  # 16 TiB a log
_FIRST_READ_BYTES = 1024
_BLOCK_BYTES = 32 * 1024
_MOST_BLOCKS = 1024  # neighbouring tasks lie in as many places as there were elements


def record_ref(log_number: int, offset: int) -> int:
    """Refer to the output in one record, without that of its task's earlier records."""
    return -(log_number << _OFFSET_BITS | offset)


class OutputReader:
    """This reads output by reference, which is a log's number and the offset of a last record."""

    def __init__(self, volume: Volume) -> None:
        self._volume = volume
        self._logs: list[tuple[str, int]] = [("", 0)]  # so that no reference is NO_OUTPUT
        self._numbers: dict[tuple[str, int], int] = {}
        self._chunks: dict[int, Sequence[int]] = {}  # for the few that have several records
        self._blocks: dict[tuple[str, int], bytes] = {}  # by log and start, the oldest first
        self._blocks_lock = threading.Lock()

    def log_number(self, path: str, salt: int) -> int:
        if (path, salt) not in self._numbers:
            self._numbers[path, salt] = len(self._logs)
            self._logs.append((path, salt))
        return self._numbers[path, salt]

    def output_ref(self, log_number: int, offsets: Sequence[int]) -> int:
        if not offsets:
            return NO_OUTPUT
        output_ref = log_number << _OFFSET_BITS | offsets[-1]
        if len(offsets) > 1:
            self._chunks[output_ref] = offsets
        return output_ref

    def place(self, output_ref: int) -> tuple[tuple[str, int], Sequence[int]]:
        """Return the log's path and salt, and the records' offsets."""
        number, last = divmod(abs(output_ref), 1 << _OFFSET_BITS)
        return self._logs[number], self._chunks.get(output_ref, [last] if output_ref else [])

    def read(self, output_ref: int, stream: Stream) -> Iterator[bytes]:
        (path, salt), offsets = self.place(output_ref)
        for offset in offsets:
            if data := _part(self._record(path, salt, offset), stream):
                yield data

    def expect(self, output_refs: Iterable[int]) -> None:
        """Say that these will be read one by one, so a remote store may fetch them together."""
        places = map(self.place, output_refs)
        blocks = ((path, at - at % _BLOCK_BYTES) for (path, _), offsets in places for at in offsets)
        self._volume.expect(
            (*block, _BLOCK_BYTES + _FIRST_READ_BYTES)
            for block in dict.fromkeys(blocks)
            if block not in self._blocks
        )

    def pieces(self, output_ref: int) -> Iterator[tuple[int, bytes]]:
        """Yield the pieces of all streams in the order of the log, with their streams' numbers."""
        (path, salt), offsets = self.place(output_ref)
        for offset in offsets:
            record = self._record(path, salt, offset)
            yield from ((stream, data) for stream in Stream if (data := _part(record, stream)))

    def end_of(self, output_ref: int, stream: Stream, most_bytes: int) -> bytes:
        (path, salt), offsets = self.place(output_ref)
        parts: deque[bytes] = deque()
        with suppress(StoreError):  # it only illustrates a failure
            for offset in reversed(offsets):
                parts.appendleft(_part(self._record(path, salt, offset), stream))
                if sum(map(len, parts)) >= most_bytes:
                    break
        return b"".join(parts)[-most_bytes:]

    def is_readable(self, output_ref: int) -> bool:
        (path, salt), offsets = self.place(output_ref)
        try:
            for offset in offsets:
                self._body(path, salt, offset)
        except StoreError:
            return False
        return True

    def _record(self, path: str, salt: int, offset: int) -> Record:
        return log.decode(self._body(path, salt, offset))[2]

    def _body(self, path: str, salt: int, offset: int) -> bytes:
        within = offset % _BLOCK_BYTES
        block = path, offset - within
        body = frames.body_at(self._blocks.get(block, b""), within, salt)
        if body is None:
            body = frames.body_at(self._read_block(block), within, salt)
        if body is not None:
            return body
        # A file that is held open may show a hole that a fresh look does not.
        for read in (self._volume.reread, self._volume.read):
            data = read(path, offset, _FIRST_READ_BYTES)
            if len(data) < (size := frames.claimed_size(data)) <= log.MAX_FRAME_BYTES:
                data = read(path, offset, size)
            if (body := frames.body_at(data, 0, salt)) is not None:
                return body
        raise StoreError(f"{self._volume.locate(path)} is damaged at byte {offset:,}.")

    def _read_block(self, block: tuple[str, int]) -> bytes:
        """Read many short records at once. Blocks overlap, so that none straddles two."""
        data = self._volume.reread(*block, _BLOCK_BYTES + _FIRST_READ_BYTES)
        with self._blocks_lock:
            self._blocks[block] = data
            if len(self._blocks) > _MOST_BLOCKS:
                del self._blocks[next(iter(self._blocks))]
        return data


def _part(record: Record, stream: Stream) -> bytes:
    if isinstance(record, TaskEnd):
        return record.tails[stream]
    return record.data if isinstance(record, Chunk) and record.stream == stream else b""
