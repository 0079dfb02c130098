"""The plan decides what one pool should do next. It reads the run's state, and does no I/O.

Short tasks should share an allocation and long ones have their own, and the scheduler should be
asked little. So waiting tasks leave as few arrays (`plan.batching`), in groups whose size is first
guessed and then measured (`plan.grouping`), within all limits (`plan.room`). Similar requests
share an array (`plan.rounding`). A wrong guess is made
cheap: pending elements are withdrawn, and running ones hand back what they cannot get to.
Hosts that fail tasks (`plan.hosts`) or hang (`plan.silence`) get no more (`plan.avoidance`).
Elements that linger get tasks ahead of the queue (`plan.lingering`).

Each call of `decide` gives one decision, since the state may have changed once it is carried out.
It also retires finished elements, and puts tasks into the array of a `Submit`. So that must then be
submitted, or its elements retired.
"""

from collections.abc import Callable, Iterator, Sequence

from swath.model.errors import SwathError
from swath.model.jobs import Limits
from swath.model.policy import Policy
from swath.model.rules import Rule
from swath.model.settings import Settings
from swath.plan.avoidance import Avoidance
from swath.plan.batching import Batching, LocalBatching, Supply
from swath.plan.caps import ReadCaps
from swath.plan.decisions import Cancel, ConfirmDead, Decision, Withdraw
from swath.plan.hosts import HostReview
from swath.plan.lingering import Lingering
from swath.plan.silence import Silence
from swath.state.arrays import REQUEUE_SECONDS, Element, Withdrawal
from swath.state.run import RunState


class Plan:
    """A plan decides what to submit, withdraw and call dead. Update the state, then `decide`."""

    def __init__(
        self,
        state: RunState,
        pool: str,
        settings: Settings,
        limits: Limits,
        policy: Policy,
        store_lag: Callable[[], float],
        say: Callable[[str], None] = lambda text: None,
        caps: ReadCaps = lambda _: None,
        rules: Sequence[Rule] = (),
    ) -> None:
        """Plan for the pool with that name. `store_lag` gives how late a record can be seen."""
        kind = LocalBatching if limits.machine else Batching
        self.batching = kind(state, pool, settings, limits, policy, caps, say, rules)
        self.hosts = HostReview(state, pool, policy, say)
        self.avoidance = Avoidance(state, pool, policy, say)
        parts = self.batching, self.avoidance
        self.lingering = Lingering(state, state.pools[pool], policy, *parts, bool(limits.machine))
        self._withdraws = limits.withdraws
        self._silence = Silence(state, pool, policy, say)
        self.has_unwanted = True  # elements to cancel, perhaps an earlier driver's
        self.may_give_up = True  # unless the run is ending already
        self._state = state
        self._pool = state.pools[pool]
        self._pool.watches_hosts = not limits.machine
        self._policy = policy
        self._store_lag = store_lag

    def settle(self) -> None:
        """Free the room of elements that are gone and have nothing left to answer for."""
        self._state.retire([element for element in self._pool.gone if element.is_over()])

    def wants_status(self) -> bool:
        """Say whether a status call now would let something go on."""
        if any(element.needs_second_look(at) for element, at in self._overdue()):
            return True
        if self.lingering.wants_status():
            return True
        blocked, doubtful = bool(self.batching.queues()), self._state.now() - REQUEUE_SECONDS
        return self.avoidance.wants_status() or any(
            (e.ended_at is not None and (blocked or e.held))
            or e.observed_at <= e.requeued_at < doubtful
            for e in self._pool.elements
        )

    def decide(self, supply: Supply) -> Decision | None:
        """Return the most urgent thing to do. Raise `SwathError` if no task can start."""
        self.settle()
        if about_hosts := self.avoidance.decide(self.batching.queues()):
            return about_hosts
        if self.may_give_up:
            self._give_up_if_nothing_starts()
        if self._pool.watches_hosts and (hung := self._silence.hung_elements(self._store_lag())):
            return ConfirmDead(hung)
        if dead := [
            element for element, at in self._overdue() if not element.needs_second_look(at)
        ]:
            return ConfirmDead(dead)
        for element in self.lingering.to_cancel(self._store_lag()):
            element.unwanted = self.has_unwanted = True
        elements = self._pool.elements if self.has_unwanted else ()
        if unwanted := [each for each in elements if each.unwanted and not each.cancelled]:
            if known := [each for each in unwanted if each.array.job]:
                return Cancel(known)
        else:
            self.has_unwanted = False
        for_the_idle = self.lingering.to_withdraw() if self._withdraws else []
        for array in self.batching.arrays_to_withdraw() + for_the_idle:
            array.withdrawal = Withdrawal.ASKED
        for array in self._pool.arrays.values():
            if array.withdrawal is Withdrawal.ASKED:
                return Withdraw(array)  # first, so that what comes back leaves with what waits
        if submit := self.batching.next_array(supply, self.lingering.holds):
            self._state.add_array(submit.array)
            return self.avoidance.apply_to(submit)
        return self.batching.recall()

    def _overdue(self) -> Iterator[tuple[Element, float]]:
        """Yield the elements whose records are no longer awaited, each with since when."""
        for element in (each for each in self._pool.gone if not each.is_over()):
            at = element.dead_at(self._policy, self._store_lag())
            if at <= self._state.now():
                yield element, at

    def _give_up_if_nothing_starts(self) -> None:
        for process, stats in self._state.stats.items():
            if not stats.cannot_start and stats.failed_starts < self._policy.most_failed_starts:
                continue
            if process in self.avoidance.pausing:
                continue
            # While some elements work, the fault may be one node's: submission only pauses.
            allocated = (e for pool in self._state.pools.values() for e in pool.allocated)
            if any(element.running and element.array.process == process for element in allocated):
                continue
            if stats.cannot_start:
                raise SwathError(f"no task of {process} can start: {stats.failed_start_words}")
            raise SwathError(
                f"{stats.failed_starts} elements in a row ended before they could start a task of "
                f"{process}. The last one: {stats.failed_start_words}"
            )
