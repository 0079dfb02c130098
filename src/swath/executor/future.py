"""The future of an `Executor`'s call is a real one, which can also be cancelled once it runs.

Most of what a future costs is its lock and lists, and few are ever waited for. So those are made
when first used. Until then, its state changes under one lock that all futures share.
"""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, Future
from concurrent.futures._base import FINISHED, PENDING, RUNNING
from typing import Any

from swath.executor.tasks import Call

_unwatched = threading.RLock()  # the collector may cancel a future at any moment


class RemoteTraceback(Exception):
    """Shows where a call raised its exception on the node, as the cause of that exception."""

    def __str__(self) -> str:
        return f'\n"""\n{self.args[0]}\n"""'


class CallFuture(Future[Any]):
    """Is the future of one call. It counts as running once in an array, where it may start."""

    _is_called_back = False  # cancelled after all, though it counted as running
    _is_watched = False
    _exception = None

    def __init__(self, index: int, call: Call, on_wait: Callable[[], None]) -> None:
        self.index = index
        self.call = call
        self.on_wait = on_wait
        self._state, self._result = PENDING, None

    def __getattr__(self, name: str) -> Any:
        """Give it what a standard future has from the start."""
        with _unwatched:
            if not (self._is_watched or name.startswith(("__", "_asyncio"))):
                self._is_watched = True
                for part, value in vars(Future()).items():
                    vars(self).setdefault(part, value)
        return object.__getattribute__(self, name)

    def result(self, timeout: float | None = None) -> Any:
        self.on_wait()
        if self._state is FINISHED and not self._is_watched:
            return self._result
        return super().result(timeout)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self.on_wait()
        error = super().exception(timeout)
        if self._is_called_back:
            raise CancelledError
        return error

    def cancelled(self) -> bool:
        return self._is_called_back or super().cancelled()

    # These and the functions below are only for the one thread that has a future in its charge.

    def claim(self) -> bool:
        """Make it count as running. Return False if it was cancelled, which waiters then hear."""
        return self.running() or self.set_running_or_notify_cancel()

    def fail(self, error: BaseException) -> None:
        if self.claim():
            self.set_exception(error)

    def call_back(self) -> None:
        """Cancel it, even if it counts as running."""
        self.cancel()
        if self.claim():
            self._is_called_back = True
            self.set_exception(CancelledError())


def claim_unwatched(futures: Iterable[CallFuture | None]) -> list[bool]:
    """Claim the new futures that nobody has looked at, and say which those are."""
    claimed = []
    with _unwatched:
        for future in futures:
            claimed.append(
                is_new := bool(future and future._state is PENDING and not future._is_watched)
            )
            if is_new and future:
                future._state = RUNNING
    return claimed


def set_results(results: Iterable[tuple[CallFuture, Any]]) -> None:
    watched = []
    with _unwatched:
        for future, value in results:
            if future._is_watched:
                watched.append((future, value))
            else:
                future._result, future._state = value, FINISHED
    for future, value in watched:
        if future.claim():
            future.set_result(value)
