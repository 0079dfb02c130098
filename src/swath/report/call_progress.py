"""This module shows the progress of an `Executor`, on a terminal or in a notebook.

An executor may live long between its calls, so nothing is drawn while it has none.
"""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from importlib import import_module
from typing import Any

import click

from swath.report.progress import Forecast, draw_table
from swath.report.watching import Offer, showing_progress
from swath.state.progress import Progress

_FRAME_SECONDS = 0.5
_NOTEBOOK_LINES = 30

_terminal = threading.Lock()  # which one executor at a time can draw on


class OnTerminal:
    """This shows progress as the commands do, from the driver's thread."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        self._offer: Offer | None = None

    def begin_cell(self) -> None:
        return

    def update(self, take_stock: Callable[[], Progress], *, is_busy: bool) -> None:
        if not is_busy:
            self._offer = None
            self._stack.close()
            return
        if not self._offer and _terminal.acquire(blocking=False):
            self._stack.callback(_terminal.release)
            self._offer = self._stack.enter_context(showing_progress())
        if self._offer:
            self._offer(take_stock)


class InNotebook:
    """This keeps a table up to date below the latest cell that has made a call."""

    def __init__(self) -> None:
        self._output: Any = None
        self._forecast = Forecast()
        self._began_at = self._due = time.monotonic()
        self._shown: Progress | None = None

    def begin_cell(self) -> None:
        """Add an empty output to the cell. Only the cell's own thread can place it there."""
        display = import_module("IPython.display").display
        self._output = display({"text/plain": ""}, raw=True, display_id=True)
        self._forecast, self._shown = Forecast(), None
        self._began_at = self._due = time.monotonic()

    def update(self, take_stock: Callable[[], Progress], *, is_busy: bool) -> None:
        now = time.monotonic()
        if not self._output or (is_busy and now < self._due):
            return
        progress, forecast, age = take_stock(), self._forecast, now - self._began_at
        if is_busy or not self._shown or progress.counts != self._shown.counts:
            self._due, self._shown = now + _FRAME_SECONDS, progress
            forecast.note(progress, age)
            text = click.unstyle("\n".join(draw_table(progress, forecast, age, _NOTEBOOK_LINES)))
            self._output.update({"text/plain": text}, raw=True)
