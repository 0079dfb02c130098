"""This module lets progress and tasks' output share the terminal or file of standard error.

Output always goes first. Progress is taken away before it, and stays away while a line is open.
"""

import io
import os
import select
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TextIO

STDOUT, STDERR = 1, 2
_ERASE_BELOW = "\x1b[J"
_NO_WRAP, _WRAP = "\x1b[?7l", "\x1b[?7h"


class _Screen:
    """The screen orders all writes to standard error's file, and keeps a footer below them."""

    def __init__(self) -> None:
        self._descriptors: list[int] = []  # those that lead here, while it is shared
        self._lock = threading.RLock()
        self._mid_line = False
        self._has_footer = False

    def write(self, descriptor: int, data: bytes) -> None:
        if descriptor not in self._descriptors or not data:
            _write_all(descriptor, data)
            return
        with self._lock:
            self._erase()
            self._mid_line = not data.endswith(b"\n")
            _write_all(descriptor, data)

    def add_line(self, line: str) -> None:
        with self._lock:
            if not self._mid_line:
                _tell(f"{line}\n")

    def set_footer(self, lines: list[str]) -> None:
        """Draw the footer. The cursor stays before it, so erasing spares others' output."""
        with self._lock:
            if not self._mid_line:
                text = "".join(f"{line}\x1b[K\n" for line in lines)
                _tell(f"\r{_NO_WRAP}{text}{_WRAP}{_ERASE_BELOW}\x1b[{len(lines)}A")
                self._has_footer = True

    @contextmanager
    def shared(self) -> Iterator[None]:
        """Share the screen within this block, also with what Python code prints."""
        with ExitStack() as stack:
            stack.callback(self._release)
            for descriptor, name, stream, original in (
                (STDOUT, "stdout", sys.stdout, sys.__stdout__),
                (STDERR, "stderr", sys.stderr, sys.__stderr__),
            ):
                if os.path.sameopenfile(descriptor, STDERR):
                    self._descriptors.append(descriptor)
                    if stream is original and stream is not None:  # or it leads elsewhere
                        stream.flush()
                        setattr(sys, name, ours := _through_screen(stream, descriptor))
                        stack.callback(_put_back, name, ours, stream)
            yield

    def _release(self) -> None:
        with self._lock:
            self._erase()
            self._descriptors = []

    def _erase(self) -> None:
        if self._has_footer:
            self._has_footer = False
            _tell(_ERASE_BELOW)


screen = _Screen()


class _ScreenFile(io.FileIO):
    """This file writes through the screen."""

    def write(self, data: Any) -> int:
        screen.write(self.fileno(), bytes(data))
        return len(data)


def _through_screen(stream: TextIO, descriptor: int) -> TextIO:
    file = _ScreenFile(descriptor, "w", closefd=False)
    return io.TextIOWrapper(file, stream.encoding, stream.errors, write_through=True)


def _put_back(name: str, ours: TextIO, original: TextIO) -> None:
    if getattr(sys, name) is ours:  # or another thread has redirected it meanwhile
        setattr(sys, name, original)


def _tell(text: str) -> None:
    with suppress(OSError):  # a lost terminal must not end a run
        _write_all(STDERR, text.encode(errors="backslashreplace"))


def _write_all(descriptor: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        try:
            view = view[os.write(descriptor, view) :]
        except BlockingIOError:  # another program made the shared descriptor non-blocking
            select.select([], [descriptor], [])
