"""Shows a driver's progress. A run that is over in a moment never loads the display."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING

from swath.commands.screen import screen
from swath.driver.driver import Driver

if TYPE_CHECKING:
    from swath.report.progress import Display

_UNWATCHED_SECONDS = 0.75
_LOOK_SECONDS = 0.25
_PAUSE_PER_LOOK = 500  # times what the look took, so that a wide run is looked at less often


@contextmanager
def showing_progress(driver: Driver) -> Iterator[None]:
    began_at = time.monotonic()
    due = began_at + _UNWATCHED_SECONDS
    display: Display | None = None

    def look() -> None:
        nonlocal due, display
        now = time.monotonic()
        if now < due:
            return
        if not display:
            from swath.report.progress import Display

            display = stack.enter_context(closing(Display()))
        cpu_before = time.thread_time()
        display.show(driver.progress(), now - began_at)
        due = now + max(_LOOK_SECONDS, (time.thread_time() - cpu_before) * _PAUSE_PER_LOOK)

    with screen.shared(), ExitStack() as stack:
        driver.after_step = look
        yield
