"""Adoption rebuilds a run's state from the journals of its earlier drivers.

Only what those drivers decided is replayed. What their elements did is read from the logs again,
like any news, and the state ignores what it already knows.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import cached_property

from swath.driver.moved_results import names_former_folder
from swath.driver.pool import Pool
from swath.formats.causes import Cause
from swath.model.tasks import KEY_BYTES
from swath.sites.base import Site
from swath.state import entries
from swath.state.run import EndedAttempt, RunState
from swath.store.leases import Lease, this_host
from swath.store.logs.outputs import OutputReader
from swath.store.replay import replay
from swath.transport.clock import Clock


class Adoption:
    """This keeps earlier drivers' tasks and verdicts until the source gives those tasks again."""

    def __init__(self, state: RunState, outputs: OutputReader) -> None:
        self.verdicts: dict[int, EndedAttempt] = {}  # the final ones, by task
        self.released: list[EndedAttempt] = []  # those whose tasks have just been given
        self._state = state
        self.outputs = outputs
        self._by_identity: dict[tuple[bytes, int], int] = {}
        self.count = 0  # of their tasks, which have the lowest numbers

    def __bool__(self) -> bool:
        return bool(self._by_identity)

    def replay(
        self, lease: Lease, pool: Callable[[str], Pool], clock: Clock, forced: Collection[str]
    ) -> None:
        """Of the `forced` processes, take only the tasks of a driver that forced them too."""
        state, now, is_our_clock = self._state, clock.now(), False
        unwanted = set(forced)
        for entry in replay(lease.store, lease.run, state, self.outputs, lease.number):
            if isinstance(entry, entries.Claim):
                is_our_clock = entry.host == this_host()
            elif isinstance(entry, entries.Graph):
                unwanted = set(forced).difference(entry.forced)
            elif isinstance(entry, entries.Tasks) and entry.process not in unwanted:
                for n, place in enumerate(entry.places):
                    key = entry.keys[n * KEY_BYTES : (n + 1) * KEY_BYTES]
                    self._by_identity[key, place] = entry.first + n
            elif isinstance(entry, entries.Intent):
                age = max(0, clock.time() - entry.time) if is_our_clock else 0
                pool(entry.pool).plan.batching.accepted(now - age)
                # Whatever ended its elements while nobody watched need not end new ones.
                state.stats[entry.process].progress(now)
        self.count = len(state.tasks)
        self.hold_back(state.take_ended())

    def hold_back(self, verdicts: Iterable[EndedAttempt]) -> list[EndedAttempt]:
        """Keep the final verdicts of tasks that are yet to be given, and return the others."""
        ready, self.released = self.released, []
        if not self.count:
            return ready + [ended for ended in verdicts if not ended.next]
        for ended in verdicts:
            if ended.next:
                continue
            if ended.task >= self.count or self._state.tasks.shape(ended.task):
                ready.append(ended)
            else:
                self.verdicts[ended.task] = ended
        return ready

    def take(self, key: bytes, place: int) -> int | None:
        """Return the number of the same task, or else of an equal one that stood elsewhere."""
        task = self._by_identity.pop((key, place), None)
        if task is not None:
            return task
        places = self._places.get(key)
        while task is None and places:
            task = self._by_identity.pop((key, places.pop()), None)
        return task

    def is_spoilt(self, task: int, site: Site) -> bool:
        """Say whether a task has ended with nothing to deliver, and must run as a new one."""
        if task not in self.verdicts:
            return False
        result = self.verdicts[task].result
        if result.cause is Cause.CANCELLED or not self.outputs.is_readable(result.output):
            return True
        return names_former_folder(result, site, self.outputs)

    def knows(self, key: bytes) -> bool:
        """Say whether an earlier driver was given a task with this key, which may be untaken."""
        return key in self._places

    @cached_property
    def _places(self) -> dict[bytes, list[int]]:
        places = defaultdict(list)
        for key, place in self._by_identity:
            places[key].append(place)
        return places
