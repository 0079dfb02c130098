"""Copying or reading a large file takes long, so a workflow does it beside the driver's loop."""

import errno
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from swath.model.faults import explaining_faults

_THREADS = 4
_PIECE_BYTES = 16 * 1024 * 1024  # large, since after each the thread waits for the interpreter


class Background:
    """Does work on a few threads, and what follows from each piece on the driver's own."""

    def __init__(self, purpose: str, wake: Callable[[], None]) -> None:
        """`purpose` is a verb, for the message that there are no threads."""
        self.stopping = threading.Event()  # long work looks at it, and gives up
        self._purpose = purpose
        self._wake = wake
        self._pool = ThreadPoolExecutor(_THREADS, "swath-files")
        self._unfinished = 0
        self._finished: deque[tuple[Future[None], Callable[[], None]]] = deque()

    def start(self, work: Callable[[], None], then: Callable[[], None] = lambda: None) -> None:
        with explaining_faults(f"cannot {self._purpose}"):
            future = self._pool.submit(work)
        self._unfinished += 1
        future.add_done_callback(partial(self._note, then))

    def advance(self) -> None:
        """Go on from the work that has ended, or raise what it raised."""
        while self._finished:
            future, then = self._finished.popleft()
            self._unfinished -= 1
            future.result()
            then()

    def is_idle(self) -> bool:
        return not self._unfinished

    def close(self, *, finish: bool) -> None:
        if not finish:
            self.stopping.set()
        self._pool.shutdown(cancel_futures=not finish)

    def _note(self, then: Callable[[], None], future: Future[None]) -> None:
        self._finished.append((future, then))
        self._wake()


def pieces_of(path: str, stopping: threading.Event) -> Iterator[bytes]:
    """Read a file, but raise OSError once the run is `stopping`."""
    with open(path, "rb", buffering=0) as file:
        while piece := file.read(_PIECE_BYTES):
            if stopping.is_set():
                raise OSError(errno.ECANCELED, "the run was interrupted")
            yield piece
