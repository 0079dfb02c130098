"""How many more elements the run's limits, the site's and the machine's allow."""

from collections.abc import Iterable

from swath.model.jobs import Limits
from swath.model.resources import Resources
from swath.model.settings import Settings
from swath.plan.arrays import Array


class Room:
    """What is left beside some arrays. Queued elements count as running: they may start unseen."""

    def __init__(self, settings: Settings, limits: Limits, arrays: Iterable[Array] = ()) -> None:
        self._machine = limits.machine
        self._max_running = settings.max_running
        self.jobs = min(settings.max_jobs, limits.jobs or settings.max_jobs)
        self._tasks = self._cpus = self._memory = 0
        for array in arrays:
            at_once = min(array.live, array.throttle or array.live) * array.pack
            self.jobs -= array.live
            self._tasks += at_once
            self._cpus += at_once * self._cpus_of(array.resources)
            self._memory += at_once * (array.resources.memory or 0)

    def tasks(self, resources: Resources) -> int | None:
        """How many more such tasks may run at once, if anything limits that."""
        bounds = [self._max_running - self._tasks] if self._max_running else []
        if self._machine:
            if cpus := self._cpus_of(resources):
                bounds.append((self._machine.cpus - self._cpus) // cpus)
            if resources.memory:
                bounds.append((self._machine.memory - self._memory) // resources.memory)
        return min(bounds, default=None)

    def elements(self, resources: Resources, pack: int) -> int:
        tasks = self.tasks(resources)
        return max(0, self.jobs if tasks is None else min(self.jobs, tasks // pack))

    def _cpus_of(self, resources: Resources) -> int:
        # `-j 50` alone means fifty at once on any machine, as it does for make and xargs.
        return resources.cpus or (0 if self._max_running else 1)
