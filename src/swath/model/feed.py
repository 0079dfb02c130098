"""A feed hands a task source its input, without ever making the driver wait for it."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Generic, TypeVar

_READ_AHEAD = 20_000

_T = TypeVar("_T")


class Feed(Generic[_T]):
    """This feed serves items that are all at hand."""

    def __init__(self, items: Iterable[_T]) -> None:
        self.exhausted = False
        self.items = items

    def start(self, wake: Callable[[], None]) -> None:
        self._iterator = iter(self.items)

    def take(self, most: int) -> list[_T]:
        taken = list(islice(self._iterator, most))
        self.exhausted = len(taken) < most
        return taken


class ThreadFeed(Feed[_T]):
    """This feed serves items that may be slow to come, which a thread awaits."""

    def start(self, wake: Callable[[], None]) -> None:
        self._ready: deque[_T] = deque()
        self._has_room = threading.Event()
        self._ended = False
        self._error: BaseException | None = None
        threading.Thread(target=self._read, args=(wake,), name="swath-input", daemon=True).start()

    def take(self, most: int) -> list[_T]:
        ended = self._ended
        if self._error:
            raise self._error
        taken = [self._ready.popleft() for _ in range(min(most, len(self._ready)))]
        self._has_room.set()
        self.exhausted = ended and not self._ready
        return taken

    def _read(self, wake: Callable[[], None]) -> None:
        try:
            for item in self.items:
                self._ready.append(item)
                wake()
                while len(self._ready) >= _READ_AHEAD:
                    self._has_room.wait()
                    self._has_room.clear()
        except BaseException as error:
            self._error = error
        self._ended = True
        wake()
