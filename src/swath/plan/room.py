"""This module says how many more elements the limits of run, site and machine allow."""

from collections.abc import Iterable

from swath.model.jobs import Limits
from swath.model.resources import Resources
from swath.model.settings import Settings
from swath.state.arrays import Array


class Room:
    """Room is what some arrays leave free. Queued elements count too, as they may start unseen."""

    def __init__(
        self, settings: Settings, limits: Limits, arrays: Iterable[Array] = (), pool: str = ""
    ) -> None:
        """Measure the room in one pool. `settings` hold for the run, and `limits` for the pool."""
        self._machine = limits.machine
        self._max_running = settings.max_running
        in_run, in_pool = settings.max_jobs, limits.jobs or settings.max_jobs
        self._tasks = self._cpus = self._memory = 0
        for array in arrays:
            at_once = min(array.live, array.throttle or array.live) * array.pack
            in_run -= array.live
            self._tasks += at_once
            if array.pool == pool:
                in_pool -= array.live
                self._cpus += at_once * self._cpus_of(array.resources)
                self._memory += at_once * (array.resources.memory or 0)
        self.free_elements = min(in_run, in_pool)

    def tasks(self, resources: Resources) -> int | None:
        """Return how many more such tasks may run at once, if anything limits that."""
        bounds = [self._max_running - self._tasks] if self._max_running else []
        if self._machine:
            if cpus := self._cpus_of(resources):
                bounds.append((self._machine.cpus - self._cpus) // cpus)
            if resources.memory:
                bounds.append((self._machine.memory - self._memory) // resources.memory)
        return min(bounds, default=None)

    def elements(self, resources: Resources, pack: int) -> int:
        tasks = self.tasks(resources)
        return max(
            0, self.free_elements if tasks is None else min(self.free_elements, tasks // pack)
        )

    def _cpus_of(self, resources: Resources) -> int:
        # `-j 50` alone means fifty at once on any machine, as it does for make and xargs.
        return resources.cpus or (0 if self._max_running else 1)
