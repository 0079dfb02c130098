"""The future of an `Executor`'s call is a real one, which can also be cancelled once it runs."""

from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import Any

from swath.executor.tasks import Call


class RemoteTraceback(Exception):
    """Shows where a call raised its exception on the node, as the cause of that exception."""

    def __str__(self) -> str:
        return f'\n"""\n{self.args[0]}\n"""'


class CallFuture(Future[Any]):
    """Is the future of one call. It counts as running once in an array, where it may start."""

    def __init__(self, index: int, call: Call, on_wait: Callable[[], None]) -> None:
        super().__init__()
        self.index = index
        self.call = call
        self.on_wait = on_wait
        self._is_called_back = False  # cancelled after all, though it counted as running

    def result(self, timeout: float | None = None) -> Any:
        self.on_wait()
        return super().result(timeout)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self.on_wait()
        error = super().exception(timeout)
        if self._is_called_back:
            raise CancelledError
        return error

    def cancelled(self) -> bool:
        return self._is_called_back or super().cancelled()

    # These three are only for the one thread that has the future in its charge.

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
