"""This module copies tasks' output from the store to the command's own."""

import select
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from swath.commands.lines import Lines
from swath.commands.screen import STDERR, STDOUT, screen
from swath.formats.log import Stream
from swath.model.errors import ReaderGone, SwathError

Read = Callable[[int, Stream], Iterator[bytes]]  # as `DriverLink.read`

_BUFFER_BYTES = 64 * 1024
_READER_CHECK_SECONDS = 0.5


class Piece(NamedTuple):
    """A piece is some of one task's output, which is to be printed in whole lines."""

    output: int
    lines: Lines
    is_last: bool


class Printer:
    """A printer copies outputs on a thread of its own, so that a slow reader stalls nothing."""

    def __init__(self, descriptor: int = STDOUT, name: str | None = None) -> None:
        self._descriptor = descriptor
        self._name = name or "standard output"
        self._outputs: deque[int | Piece] = deque()
        self._buffer = bytearray()
        self._has_written = False
        self._closing = False
        self._changed = threading.Event()
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._run, name="swath-output", daemon=True)

    def start(self, read: Read, wake: Callable[[], None]) -> None:
        self._read = read
        self._wake = wake
        self._thread.start()

    def print(self, output: int | Piece) -> None:
        self._outputs.append(output)
        if not self._changed.is_set():
            self._changed.set()

    def raise_if_broken(self) -> None:
        if self._error:
            raise self._error

    def close(self) -> None:
        """Wait until all has been printed."""
        self._closing = True
        self._changed.set()
        if self._thread.is_alive():  # a run can fail before it starts its source
            self._thread.join()
        self.raise_if_broken()

    def _run(self) -> None:
        try:
            while not self._closing or self._outputs:
                if not self._changed.wait(_READER_CHECK_SECONDS):
                    self._check_reader()
                self._changed.clear()
                while self._outputs:
                    self._copy(self._outputs.popleft())
                self._flush()
        except BrokenPipeError:
            self._error = ReaderGone()
        except OSError as error:
            self._error = SwathError(f"cannot write to {self._name}: {error.strerror}.")
        except Exception as error:  # or the run would succeed with its output cut short
            self._error = error
        self._wake()

    def _copy(self, output: int | Piece) -> None:
        for data in self._stream(output, Stream.STDOUT):
            if len(data) >= _BUFFER_BYTES:  # so it is not copied
                self._flush()
                screen.write(self._descriptor, data)
                self._has_written = True
                continue
            self._buffer += data
            if len(self._buffer) >= _BUFFER_BYTES:
                self._flush()
        for data in self._stream(output, Stream.STDERR):
            self._flush()
            with suppress(OSError):
                screen.write(STDERR, data)

    def _stream(self, output: int | Piece, stream: Stream) -> Iterator[bytes]:
        if isinstance(output, int):
            return self._read(output, stream)
        pieces = self._read(output.output, stream)
        return output.lines.of(stream, pieces, are_last=output.is_last)

    def _flush(self) -> None:
        if self._buffer:
            screen.write(self._descriptor, bytes(self._buffer))
            self._buffer.clear()
            self._has_written = True

    def _check_reader(self) -> None:
        """Raise if the reader is gone. The next write could be hours of needless work away."""
        watch = select.poll()
        watch.register(self._descriptor, select.POLLERR)
        if self._has_written and [events for _, events in watch.poll(0)] == [select.POLLERR]:
            raise BrokenPipeError
