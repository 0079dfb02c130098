"""This module orders the output of `map` for `--tag` and `--line-buffer`."""

import os
from collections.abc import Sequence

from swath.commands.lines import Lines
from swath.commands.map.values import Row
from swath.commands.printer import Piece, Printer
from swath.model.tasks import NO_OUTPUT


class LinePrinting:
    """This passes each task's output to a printer by lines: at once, or when its turn has come."""

    def __init__(self, printer: Printer, *, tags: bool, ordered: bool) -> None:
        self._printer = printer
        self._tags = tags
        self._ordered = ordered
        self._lines: dict[int, Lines] = {}  # of unfinished tasks
        self._followed: set[int] = set()  # those whose output comes as they run
        self._waiting: dict[int, list[Piece]] = {}
        self._turn = self._given = 0

    def begin(self, index: int, row: Row) -> None:
        self._lines[index] = Lines(os.fsencode(" ".join(row)) + b"\t" if self._tags else b"")
        self._given = index + 1

    def wrote(self, index: int, outputs: Sequence[int], *, has_ended: bool) -> None:
        self._followed.add(index)
        for output in outputs:
            self._print(index, output, is_last=has_ended and output == outputs[-1])

    def finished(self, index: int, output: int) -> None:
        self._print(index, NO_OUTPUT if index in self._followed else output, is_last=True)
        self._followed.discard(index)
        del self._lines[index]
        while self._turn < self._given and self._turn not in self._lines:
            self._turn += 1
            self._release(self._turn)

    def print_the_rest(self) -> None:
        """Print what waits behind a task that will never finish, and unfinished lines."""
        for index in sorted({*self._waiting, *self._followed}):
            self._release(index)
            if lines := self._lines.get(index):
                self._printer.print(Piece(NO_OUTPUT, lines, True))

    def _print(self, index: int, output: int, *, is_last: bool) -> None:
        piece = Piece(output, self._lines[index], is_last)
        if self._ordered and index != self._turn:
            self._waiting.setdefault(index, []).append(piece)
        else:
            self._printer.print(piece)

    def _release(self, index: int) -> None:
        for piece in self._waiting.pop(index, ()):
            self._printer.print(piece)
