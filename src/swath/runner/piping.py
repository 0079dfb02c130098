"""Gives a task ranges of files as its standard input, as the parts of `swath chunk` need."""

from __future__ import annotations

import errno
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress

from ..formats.log import Stream
from ..formats.spec import Item
from .children import Sink, widen
from .launcher import temporary_folder
from .storage.node_store import NodeStore

_PIECE_BYTES = 1024 * 1024


def pieces(store: NodeStore, items: Sequence[Item]) -> Iterator[bytes]:
    for item in items:
        with store.open(item.path) as file:
            file.seek(item.start)
            left = item.length  # None is all of a copy that the scheduler brought
            while left != 0 and (piece := file.read(min(left or _PIECE_BYTES, _PIECE_BYTES))):
                left = left and left - len(piece)
                yield piece
            if left:
                raise OSError(f"{item.path} has become shorter since it was cut")


class Feeder:
    """Writes a task's input to a pipe from a thread, so that a part of any size needs no copy."""

    def __init__(self, data: Iterator[bytes]) -> None:
        self.error: OSError | None = None  # set before the reader sees the end
        self.stdin, write = os.pipe()
        widen(write)
        try:
            threading.Thread(target=self._feed, args=(data, write), daemon=True).start()
        except RuntimeError:  # threads count as processes
            os.close(write)
            self.close()
            raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN)) from None

    def close(self) -> None:
        os.close(self.stdin)

    def _feed(self, data: Iterator[bytes], write: int) -> None:
        # A command need not read all of its input.
        with suppress(BrokenPipeError), open(write, "wb") as pipe:
            try:
                pipe.writelines(data)
            except BrokenPipeError:
                raise
            except OSError as error:
                self.error = error


class PartFiles:
    """Keeps a part's input and output as files on this node, for a check or a container."""

    def __init__(self, data: Iterator[bytes], sink: Sink) -> None:
        import tempfile

        self.error: OSError | None = None
        self._folder = tempfile.TemporaryDirectory(prefix="swath-", dir=temporary_folder())
        self._sink = sink
        self.input, output = (f"{self._folder.name}/{name}" for name in ("in", "out"))
        self.variables = {b"SWATH_IN": os.fsencode(self.input), b"SWATH_OUT": os.fsencode(output)}
        with open(self.input, "wb") as file:
            file.writelines(data)
        self._output = open(output, "wb")  # noqa: SIM115

    def write(self, stream: int, data: bytes) -> None:
        self._sink(stream, data)
        if stream == Stream.STDOUT and not self.error:
            try:
                self._output.write(data)
                self._output.flush()
            except OSError as error:
                self.error = error

    def close(self) -> None:
        with suppress(OSError):
            self._output.close()
        with suppress(OSError):
            self._folder.cleanup()
