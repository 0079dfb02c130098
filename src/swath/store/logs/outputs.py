"""This module reads tasks' output from the logs. Memory holds only a reference: one integer."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from swath.formats import frames, log
from swath.formats.log import Stream
from swath.model.errors import StoreError
from swath.model.tasks import NO_OUTPUT
from swath.store.volumes.volume import Volume

_OFFSET_BITS = 44  # 16 TiB a log
_OFFSET_MASK = (1 << _OFFSET_BITS) - 1
_FIRST_READ_BYTES = 1024
_STREAMS = tuple(map(int, Stream))
_BLOCK_BYTES = 32 * 1024
_MOST_BLOCKS = 1024  # neighbouring tasks lie in as many places as there were elements


def record_ref(log_number: int, offset: int) -> int:
    """Refer to the output in one record, without that of its task's earlier records."""
    return -(log_number << _OFFSET_BITS | offset)


def output_refs(log_number: int, offsets: Iterable[int]) -> list[int]:
    """Refer to the outputs of tasks that have one record each."""
    return list(map((log_number << _OFFSET_BITS).__or__, offsets))


class OutputReader:
    """This reads output by reference, which is a log's number and the offset of a last record."""

    def __init__(self, volume: Volume) -> None:
        self._volume = volume
        self._logs: list[tuple[str, int]] = [("", 0)]  # so that no reference is NO_OUTPUT
        self._numbers: dict[tuple[str, int], int] = {}
        self._chunks: dict[int, Sequence[int]] = {}  # for the few that have several records
        self._blocks: dict[tuple[str, int], bytes] = {}  # by log and start, the oldest first
        self._blocks_lock = threading.Lock()
        self._latest_long: tuple[int, int, list[int]] = NO_OUTPUT, 0, []  # see `read`

    def __getstate__(self) -> dict[str, object]:
        return {name: vars(self)[name] for name in ("_volume", "_logs", "_numbers", "_chunks")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(OutputReader(state["_volume"])) | state)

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
        # After one stream of a long output, the next needs only the records that were not that.
        latest, its_stream, others = self._latest_long
        is_next, rest = latest == output_ref and stream != its_stream, []
        for offset in others if is_next else offsets:
            if data := log.stream_in(self._body(path, salt, offset), stream):
                yield data
            if not data or offset == offsets[-1]:
                rest.append(offset)
        if len(offsets) > 1 and not is_next:
            self._latest_long = output_ref, stream, rest

    def whole(self, output_ref: int, stream: Stream) -> bytes:
        if output_ref <= 0 or output_ref in self._chunks:
            return b"".join(self.read(output_ref, stream))
        path, salt = self._logs[output_ref >> _OFFSET_BITS]
        return log.stream_in(self._body(path, salt, output_ref & _OFFSET_MASK), stream)

    def single_places(self, output_refs: Sequence[int]) -> tuple[tuple[str, int], list[int]] | None:
        """Return one log and an offset for each, if they all have one record there."""
        number = min(output_refs) >> _OFFSET_BITS
        is_one_log = number > 0 and max(output_refs) >> _OFFSET_BITS == number
        if not (is_one_log and self._chunks.keys().isdisjoint(output_refs)):
            return None
        return self._logs[number], list(map(_OFFSET_MASK.__and__, output_refs))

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
            body = self._body(path, salt, offset)
            yield from ((each, data) for each in _STREAMS if (data := log.stream_in(body, each)))

    def end_of(self, output_ref: int, stream: Stream, most_bytes: int) -> bytes:
        (path, salt), offsets = self.place(output_ref)
        parts: deque[bytes] = deque()
        with suppress(StoreError):  # it only illustrates a failure
            for offset in reversed(offsets):
                parts.appendleft(log.stream_in(self._body(path, salt, offset), stream))
                if sum(map(len, parts)) >= most_bytes:
                    break
        return b"".join(parts)[-most_bytes:]

    def is_readable(self, output_ref: int) -> bool:
        number, last = divmod(abs(output_ref), _OFFSET_MASK + 1)
        path, salt = self._logs[number]
        try:
            for offset in self._chunks.get(output_ref) or (last,) * bool(output_ref):
                self._body(path, salt, offset)
        except StoreError:
            return False
        return True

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
