"""This module learns from the arrays that a scheduler refuses, for now or for good."""

import sys
from collections.abc import Callable

from msgspec import structs

from swath.formats.causes import Cause
from swath.model.jobs import ElementState, Phase
from swath.model.resources import Resources
from swath.plan.caps import Asked, Place, SiteCaps, place_of
from swath.plan.room import HiddenCap
from swath.state.arrays import Array, Element, PoolState

_NO_LIMIT = sys.maxsize


class Refusals:
    """This remembers what one pool's arrays asked for, and what became of that."""

    def __init__(self, caps: SiteCaps, pool: PoolState, say: Callable[[str], None]) -> None:
        self._caps = caps
        self._pool = pool
        self._say = say
        self._asked: dict[Array, Asked] = {}
        self._started: dict[Resources, float] = {}  # requests that got a node, and their most time
        self._latest: Array | None = None  # a pool submits one at a time
        self._hidden: dict[Place, HiddenCap] = {}
        self._words: dict[Place, str] = {}  # of the first lasting refusal; empty once it is told

    def known_room(self, task: Resources) -> int:
        """Return how many more elements the site's cap allows, were there no other jobs."""
        cap = self._caps.known(task).jobs
        return max(0, cap - self._live(task)) if cap else _NO_LIMIT

    def hidden_room(self, task: Resources, now: float) -> int:
        """Return how many more elements are worth offering now."""
        cap = self._hidden.get(place_of(task))
        return cap.free(self._live(task), now) if cap else _NO_LIMIT

    def fitted(self, task: Resources) -> int | None:
        """Return how many elements last fitted, or None if none was ever refused."""
        cap = self._hidden.get(place_of(task))
        return cap.fitted if cap else None

    def expect(self, array: Array, request: Resources) -> None:
        """Note an array that is about to be submitted."""
        for earlier, asked in self._asked.items():
            if any(element.start for element in earlier.elements):
                shape, seconds = _without_time(asked.request)
                self._started[shape] = max(seconds, self._started.get(shape, 0))
        self._asked = {each: asked for each, asked in self._asked.items() if each.live}
        self._asked[array] = self._caps.asked(array.resources, request, array.pack, array.live)
        self._latest = array

    def accepted(self, now: float) -> None:
        if not (self._latest and self._latest.job):
            return
        task = self._latest.resources
        place = place_of(task)
        self._caps.ask_for_one_task(task, only=False)
        if cap := self._hidden.get(place):
            cap.accepted(self._live(task), now)
        # Only now, since a request that is wrong in itself should end in one message.
        if words := self._words.get(place):
            self._words[place] = ""
            self._say(asks_for_less(words))

    def passing(self, size: int, now: float) -> None:
        if array := self._latest:
            cap = self._hidden.setdefault(place_of(array.resources), HiddenCap())
            cap.refused(self._live(array.resources) - array.live, size, now)

    def lasting(self, array: Array, words: str) -> bool:
        """Say whether a refused array's tasks can leave with a smaller request."""
        asked = self._asked.get(array)
        if not (asked and self._caps.lower(asked)):
            return False
        if place_of(asked.task) not in self._words:
            # Most such refusals are of any request, as for a wrong account. One more call tells.
            self._caps.ask_for_one_task(asked.task, only=True)
            self._words[place_of(asked.task)] = words
        return True

    def blocked(self, element: Element) -> bool:
        """Say whether an element can never start, but one with a smaller request may."""
        array, state = element.array, element.state
        if not (state and is_refusal(state)):
            return False
        if any(each.start or (each.state and was_placed(each.state)) for each in array.elements):
            return False
        if not (asked := self._asked.get(array)):  # an earlier driver's, so it is asked anew
            return bool(array.resources.time) or array.pack > 1
        shape, seconds = _without_time(asked.request)
        if not state.lasting and seconds <= self._started.get(shape, -1):
            return False  # so this is more likely a node's fault
        if not self._caps.lower(asked, of_element=True):
            return False
        self._words.setdefault(place_of(asked.task), state.words)
        return True

    def _live(self, task: Resources) -> int:
        place, arrays = place_of(task), self._pool.arrays.values()
        return sum(array.live for array in arrays if place_of(array.resources) == place)


def asks_for_less(words: str) -> str:
    """Return the message for a refusal that swath has got round."""
    return f"swath now asks for less, since its elements went over a limit. {words}"


def _without_time(request: Resources) -> tuple[Resources, float]:
    return structs.replace(request, time=None), request.time or 0


def is_refusal(state: ElementState) -> bool:
    return state.phase is Phase.BLOCKED and state.cause in (Cause.START, None)


def was_placed(state: ElementState) -> bool:
    """Say whether an element got a node, which shows that the scheduler allows its request."""
    has_run = state.phase is Phase.ENDED and state.cause is not Cause.START
    return bool(state.host) or state.phase is Phase.RUNNING or has_run
