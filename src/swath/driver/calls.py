"""This module lets the driver's loop go on while a scheduler takes its time.

An operation is a generator. It runs on the loop, and yields each call that can hang. That call is
made in the background, and a later step of the loop resumes the generator with its answer or its
exception. So only the loop ever touches the state.
"""

from collections.abc import Callable, Generator
from functools import partial
from typing import Any, TypeVar

from swath.transport.clock import Clock

_T = TypeVar("_T")
Steps = Generator[Callable[[], Any] | float, Any, _T]  # a number is a pause, in seconds
_Answers = list[tuple[Any, BaseException | None]]

_LONGEST_SLEEP_SECONDS = 0.5


class Calls:
    """This runs one operation at a time, so that a backend gets one call at a time."""

    def __init__(self, clock: Clock, *, can_hang: bool) -> None:
        self.result: Any = None  # of the last operation
        self._clock = clock
        self._can_hang = can_hang
        self._steps: Steps[Any] | None = None
        self._answers: _Answers = []  # at most one
        self._not_before = 0.0
        self._stop_call: Callable[[], None] = lambda: None

    @property
    def busy(self) -> bool:
        return self._steps is not None

    def begin(self, steps: Steps[Any]) -> None:
        assert not self.busy
        self._steps, self._answers = steps, [(None, None)]
        self.advance()

    def advance(self) -> None:
        """Go on as far as there are answers. The operation's own exceptions come out here."""
        while self._steps and self._answers and self._clock.now() >= self._not_before:
            (answer, error), steps, self._steps = self._answers.pop(), self._steps, None
            try:
                step = steps.throw(error) if error else steps.send(answer)
            except StopIteration as stop:
                self.result = stop.value
                return
            self._steps = steps
            if not callable(step):
                self._answers = [(None, None)]
                self._not_before = self._clock.now() + step
            elif self._can_hang:
                self._stop_call = self._clock.in_background(partial(_make, step, self._answers))
            else:
                _make(step, self._answers)

    def abandon(self) -> None:
        """Give up the operation, and kill the program that it waits for."""
        if self._steps and not self._answers:
            self._steps.close()
            self._steps = None
            self._stop_call()

    def seconds_to_wait(self) -> float:
        """Return how long to sleep before `advance`. An answer ends the sleep by itself."""
        paused = self._not_before - self._clock.now() if self._answers else _LONGEST_SLEEP_SECONDS
        return min(paused, _LONGEST_SLEEP_SECONDS)

    def wait_for(self, steps: Steps[_T], raise_if_stopped: Callable[[], None]) -> _T:
        """Run an operation to its end, for one who has nothing else to do."""
        self.begin(steps)
        while self.busy:
            raise_if_stopped()
            self._clock.sleep(self.seconds_to_wait())
            self.advance()
        result: _T = self.result
        return result


def _make(call: Callable[[], Any], answers: _Answers) -> None:
    try:
        answers.append((call(), None))
    except BaseException as error:
        answers.append((None, error))
