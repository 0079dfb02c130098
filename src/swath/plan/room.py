"""This module says how many more elements the limits of run, site and machine allow."""

from collections import Counter
from collections.abc import Iterable

from swath.model.jobs import Limits
from swath.model.resources import Resources
from swath.model.settings import Settings
from swath.state.arrays import Array, Element

_LONGEST_PAUSE_SECONDS = 60.0


class Room:
    """Room is what some arrays leave free. Queued elements count too, as they may start unseen."""

    def __init__(
        self,
        settings: Settings,
        limits: Limits,
        arrays: Iterable[Array] = (),
        pool: str = "",
        without: Iterable[Element] = (),
    ) -> None:
        """Measure the room in one pool. `settings` hold for the run, and `limits` for the pool."""
        self._machine = limits.machine
        self._max_running = settings.max_running
        # This machine, beside a scheduler: the run's limits are meant for that, and are large.
        self._is_aside = bool(pool and limits.machine)
        in_run, in_pool = settings.max_jobs, limits.jobs or settings.max_jobs
        self._tasks = self._cpus = self._memory = self._gpus = 0
        left_out = Counter(element.array for element in without)
        for array in arrays:
            live = array.live - left_out[array]
            at_once = min(live, array.throttle or live) * array.pack
            in_run -= 0 if self._is_aside else live
            self._tasks += at_once
            if array.pool == pool:
                in_pool -= live
                self._cpus += at_once * self._cpus_of(array.resources)
                self._memory += at_once * (array.resources.memory or 0)
                self._gpus += at_once * (array.resources.gpus.count if array.resources.gpus else 0)
        self.free_elements = min(in_run, in_pool)

    def tasks(self, resources: Resources) -> int | None:
        """Return how many more such tasks may run at once, if anything limits that."""
        bounds = [self._max_running - self._tasks] if self._max_running else []
        if self._machine:
            if cpus := self._cpus_of(resources):
                bounds.append((self._machine.cpus - self._cpus) // cpus)
            if resources.memory:
                bounds.append((self._machine.memory - self._memory) // resources.memory)
            if resources.gpus and self._machine.gpus:
                bounds.append((self._machine.gpus - self._gpus) // resources.gpus.count)
        return min(bounds, default=None)

    def elements(self, resources: Resources, pack: int) -> int:
        tasks = self.tasks(resources)
        return max(
            0, self.free_elements if tasks is None else min(self.free_elements, tasks // pack)
        )

    def _cpus_of(self, resources: Resources) -> int:
        # `-j 50` alone means fifty at once on any machine, as it does for make and xargs.
        return resources.cpus or (0 if self._max_running and not self._is_aside else 1)


class HiddenCap:
    """This finds how many elements a scheduler takes for now, from its passing refusals.

    The user's other jobs share that room, so it changes. Up to the number that last fitted, ended
    elements are replaced at once. More are tried after pauses that grow.
    """

    def __init__(self) -> None:
        self.fitted = 0
        self._too_many = 0
        self._step = 1
        self._pause = self._try_at = 0.0

    def free(self, live: int, now: float) -> int:
        if live < self.fitted:
            return self.fitted - live
        return self._step if now >= self._try_at else 0

    def refused(self, live: int, size: int, now: float) -> None:
        """Note that `size` more elements were refused beside the `live` ones."""
        self.fitted, self._too_many, self._step = live, live + size, max(1, size // 2)
        if self._step == 1 or self._pause < 4:
            self._pause = min(max(1.0, 2 * self._pause), _LONGEST_PAUSE_SECONDS)
        self._try_at = now + self._pause

    def accepted(self, live: int, now: float) -> None:
        """Note that there are now this many elements."""
        if live <= self.fitted:
            return
        if live >= self._too_many:
            self._step = max(self._step, 2 * (live - self.fitted))
            self._pause /= 2
        elif live + 1 < self._too_many:
            self._step = self._too_many - live - 1
        else:
            self._step, self._try_at = 1, now + self._pause
        self.fitted = live
