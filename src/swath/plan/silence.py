"""This module notices a host that hangs: the scheduler calls an element running, and its log stops.

Silence has innocent causes too: a suspension, a slow `setup`, a stall of the whole filesystem, or
a driver that was itself held up. So the host is first only named. Its tasks move once the silence
has lasted as long as the work that would be thrown away.
"""

import math
from collections.abc import Callable

from swath.formats.causes import Cause
from swath.model.jobs import ElementState, Phase
from swath.model.policy import Policy
from swath.model.units import format_time
from swath.state.arrays import Element
from swath.state.hosts import Standing
from swath.state.run import RunState

_LOOK_SECONDS = 5.0
_HELD_UP_SECONDS = 30.0  # between looks, which only a frozen or stalled driver takes
_MISSED_PULSES = 3
_LONGEST_PATIENCE_SECONDS = 3600.0


class Silence:
    """This watches how long the running elements of one pool have been silent."""

    def __init__(
        self, state: RunState, pool: str, policy: Policy, say: Callable[[str], None]
    ) -> None:
        self._state = state
        self._pool = state.pools[pool]
        self._policy = policy
        self._say = say
        self._looked_at = -math.inf
        self._counts_from = -math.inf  # no earlier silence is held against a host
        self._named: set[str] = set()
        self._stuck: set[str] = set()  # the hosts where elements are known not to start

    def hung_elements(self, store_lag: float) -> list[Element]:
        """Name the hosts that have fallen silent, and return the elements to give up."""
        now = self._state.now()
        if now < self._looked_at + _LOOK_SECONDS:
            return []
        if now > self._looked_at + _HELD_UP_SECONDS:
            self._counts_from = now
        self._looked_at = now
        troubled = self._state.hosts.troubled
        self._stuck = {each.host for each in troubled if each.standing is Standing.CANNOT_START}
        watched = [each for each in self._pool.elements if _should_speak(each)]
        silent = [each for each in watched if self._seconds_overdue(each) > 0]
        hosts, named = {each.short_host for each in silent}, self._named
        self._named = hosts
        if len(hosts) > 1 and self._all_are_quiet(watched):
            self._say("no host has written to the store for a while. swath waits for them.")
            self._counts_from = now
            return []
        for host in sorted(hosts - named):
            self._say(
                f"{host} has fallen silent, though the scheduler says that it runs elements. "
                "It may hang, or have lost the store. If that lasts, its tasks will move."
            )
        hung = [each for each in silent if self._is_hopeless(each, store_lag)]
        for element in hung:
            host = element.short_host
            words = f"{host} was silent for {format_time(round(self._seconds_silent(element)))}"
            element.state = ElementState(Phase.BLOCKED, words, Cause.LOST, host=host)
            self._state.hosts.cannot_start(self._state.record_of(element), "", now)
        return hung

    def _seconds_silent(self, element: Element) -> float:
        latest = max(element.active_at, element.runs_since, self._counts_from)
        return self._state.now() - latest

    def _seconds_overdue(self, element: Element) -> float:
        policy, array = self._policy, element.array
        allowed = _MISSED_PULSES * (array.pulse_seconds or math.inf)
        if not element.start:
            least = (
                policy.time_margin if element.short_host in self._stuck else policy.longest_setup
            )
            allowed = least + 3 * self._state.stats[array.process].setup_seconds
        elif element.running:
            allowed = min(allowed, self._task_seconds(element) + policy.time_margin)
        return self._seconds_silent(element) - allowed

    def _task_seconds(self, element: Element) -> float:
        """Return how long a task can run before the runner logs its end."""
        shape = self._state.tasks.shape(next(iter(element.running)))
        seconds = element.array.resources.time
        return seconds + shape.process.settings.grace if shape and seconds else math.inf

    def _all_are_quiet(self, watched: list[Element]) -> bool:
        """Say whether most hosts have missed their latest sign of life."""
        hosts = {each.short_host for each in watched}
        heard = {
            element.short_host
            for element in watched
            if element.start and self._seconds_overdue(element) < -self._seconds_silent(element)
        }
        return 3 * len(heard) < len(hosts)

    def _is_hopeless(self, element: Element, store_lag: float) -> bool:
        if not element.start and not self._state.stats[element.array.process].elements_started:
            return False  # with no other to compare, it may just have a slow `setup`
        at_stake = element.active_at - element.task_at if element.running else 0.0
        patience = min(max(at_stake, self._policy.time_margin), _LONGEST_PATIENCE_SECONDS)
        overdue = self._seconds_overdue(element) - store_lag - patience
        # The scheduler must have been asked since, as it may have suspended the element.
        return overdue > 0 and element.observed_at >= self._state.now() - overdue


def _should_speak(element: Element) -> bool:
    state = element.state
    is_running = state and state.phase is Phase.RUNNING and not state.suspended
    has_work = element.held and element.ended_at is None
    return bool(is_running and has_work and element.array.pulse_seconds and element.short_host)
