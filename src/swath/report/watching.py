"""This module decides when to show progress. A run that is over in a moment loads no display."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING

from swath.commands.screen import screen
from swath.driver.loop import Driver
from swath.state.progress import Progress

if TYPE_CHECKING:
    from swath.report.progress import Display

_UNWATCHED_SECONDS = 0.75
_LOOK_SECONDS = 0.25
_PAUSE_PER_LOOK = 500  # times what the look took, so that a wide run is looked at less often

Offer = Callable[[Callable[[], Progress]], None]


@contextmanager
def showing_progress(after_seconds: float = 0.0) -> Iterator[Offer]:
    """Offer it a way to take stock whenever there may be news. It takes stock when that is due."""
    began_at = time.monotonic()
    due = began_at + after_seconds
    display: Display | None = None

    def offer(take_stock: Callable[[], Progress]) -> None:
        nonlocal due, display
        now = time.monotonic()
        if now < due:
            return
        if not display:
            from swath.report.progress import Display

            display = stack.enter_context(closing(Display()))
        cpu_before = time.thread_time()
        display.show(take_stock(), now - began_at)
        due = now + max(_LOOK_SECONDS, (time.thread_time() - cpu_before) * _PAUSE_PER_LOOK)

    with screen.shared(), ExitStack() as stack:
        yield offer


@contextmanager
def watching(driver: Driver) -> Iterator[None]:
    with showing_progress(_UNWATCHED_SECONDS) as offer:
        driver.after_step = lambda: offer(driver.progress)
        yield
