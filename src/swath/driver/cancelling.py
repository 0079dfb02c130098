"""This module ends single tasks, and leaves the others of their groups alone.

The verdict comes first, so whatever an element goes on to say of the task is ignored. An element
that has no other task left is cancelled. Any other gets a notice, unless it cannot see the store.
"""

from collections import deque
from collections.abc import Collection, Mapping

from msgspec import Struct, field

from swath.driver.pool import Pool
from swath.formats.causes import Cause
from swath.formats.notices import CANCEL, Notice
from swath.model.tasks import NO_OUTPUT, Result
from swath.state.run import RunState
from swath.state.tasks import OPEN
from swath.store.leases import Lease

_BY_THE_USER = "swath cancel asked for it"


class Cancelling(Struct):
    """This takes requests from any thread, and carries them out on the driver's."""

    _state: RunState
    _lease: Lease
    _pools: Mapping[str, Pool]
    by_source: deque[tuple[str, Collection[int]]] = field(default_factory=deque)
    by_user: deque[int] = field(default_factory=deque)  # by their numbers in the run

    def give_verdicts(self) -> None:
        tasks, named = self._state.tasks, set[tuple[str, int]]()
        while self.by_source:
            process, indices = self.by_source.popleft()
            named.update((process, index) for index in indices)
        if named:
            chosen = [t for t in tasks.in_states(OPEN) if tasks.shape(t) and tasks.name(t) in named]
            for task in chosen:
                self._cancel(task, "")
        while self.by_user:
            self._cancel(self.by_user.popleft(), _BY_THE_USER)

    def tell_elements(self) -> None:
        """Call this once the verdicts are in the journal, so that a later driver agrees."""
        untold, self._state.untold = self._state.untold, {}
        notices = []
        for element, tasks in untold.items():
            pool = self._pools[element.array.pool]
            element.unwanted |= not pool.site.nodes_see_the_store
            if element.unwanted:
                pool.plan.has_unwanted = True
            elif element.live:
                notices.append(Notice(CANCEL, element.array.number, element.index, tasks))
        if notices:
            self._lease.journal.flush(sync=True)
            self._lease.notices.post(notices)

    def _cancel(self, task: int, why: str) -> None:
        state = self._state
        if task >= len(state.tasks) or state.tasks.state(task) not in OPEN:
            return
        if (element := state.tasks.holder(task)) and task in element.running:
            outputs = self._lease.logs.output_so_far(element.array.number, element.index)
            result = Result(Cause.CANCELLED, message=why, output=outputs.get(task, NO_OUTPUT))
            state.end_attempt(task, state.tasks.retry_state(task).attempt, result, None)
        else:
            state.cancel([task], why)
