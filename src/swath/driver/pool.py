"""A pool is one backend at work for a run, with its site, its plan, its arrays and its timer.

It carries out its plan's decisions, journals them, and tells the run's state what the scheduler
says. A method that returns `Steps` is an operation for `driver.calls`, and does not block the loop.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from enum import IntEnum
from functools import partial

from swath.driver.calls import Calls, Steps
from swath.driver.deaths import cause_of_death
from swath.driver.hand_overs import HandOvers
from swath.driver.jobs import JobWriter
from swath.formats.causes import Cause
from swath.model.errors import SchedulerBusy, SchedulerError, SchedulerUnclear
from swath.model.jobs import Phase
from swath.model.policy import Policy, pause_at
from swath.plan.batching import Supply
from swath.plan.decisions import (
    AskForNodes,
    Cancel,
    ConfirmDead,
    Decision,
    Divert,
    Recall,
    Release,
    Submit,
    Withdraw,
)
from swath.plan.plan import Plan
from swath.sites.base import Site
from swath.state import entries
from swath.state.arrays import Array, Element
from swath.state.run import RunState
from swath.store.leases import Lease
from swath.store.spec_cache import SpecCache

_SECONDS_PER_LOG = 0.005  # so that a thousand hosts are read every five seconds
_URGENT_POLL_PAUSE = (1.0, 10.0)
_BEYOND_DOUBT = (Cause.START, Cause.MEMORY, Cause.TIME)
_AFTER_NO_ANSWER_SECONDS = 5.0
_CLEARING = "clearing away a stuck element"


class ToRead(IntEnum):
    """This says which of a run's logs are to be read."""

    NONE = 0
    BUSY = 1
    ALL = 2


class PollTimer:
    """A timer says when one pool's logs are to be read, and when its scheduler is to be asked."""

    def __init__(self, policy: Policy, poll: float | None, read: float, now: float) -> None:
        """Take the user's `poll` setting, and the least pause that the store wants to `read`."""
        self.news_at = self.polled_at = self.handed_at = self._began_at = now
        self.read_at = -math.inf
        self._policy = policy
        self._chosen = poll
        self._least = read

    def seconds_to_read(self, now: float, logs: int, tasks_wait: bool) -> float:
        age, quiet = now - self._began_at, self.read_at - self.news_at
        pause = max(pause_at(now - self.handed_at, self._policy.read_pause), quiet / 5)
        pause = max(min(pause, self._policy.quiet_read_pause), logs * _SECONDS_PER_LOG)
        if tasks_wait:  # a partial array's moment may be about to pass
            pause = min(pause, max(0.25, age / 100))
        return self.read_at + max(pause, self._least) - now

    def time_to_poll(self, now: float, is_urgent: Callable[[], bool]) -> bool:
        age, since = now - self._began_at, now - self.polled_at
        if self._chosen:
            return since >= self._chosen
        return since >= pause_at(age, self._policy.poll_pause) or (
            since >= pause_at(age / 10, _URGENT_POLL_PAUSE) and is_urgent()
        )


def plan_for(site: Site, state: RunState, pool: str = "") -> Plan:
    return Plan(
        state,
        pool,
        site.settings,
        site.limits,
        site.policy,
        site.store_lag,
        site.say_now_and_then,
        site.backend.caps,
        site.rules,
    )


class Pool:
    """A pool makes all of a driver's calls to one backend, one at a time."""

    def __init__(
        self, name: str, site: Site, lease: Lease, state: RunState, specs: SpecCache
    ) -> None:
        now, pace = site.clock.now(), site.store.volume.pace_seconds
        self.site = site
        self.plan = plan_for(site, state, name)
        self.timer = PollTimer(site.policy, site.settings.poll, pace, now)
        self.calls = Calls(site.clock, can_hang=site.policy.calls_can_hang)
        self.jobs = JobWriter(site, lease, specs)
        self.hand_overs = HandOvers(site, self.jobs, lease, state, state.pools[name])
        self.arrays = state.pools[name].arrays
        self.submissions = self.polls = 0
        self.unanswered: Array | None = None  # its submit command has not returned
        self.unclear_at = -math.inf  # when a submission last ended without a clear answer
        self._backend = site.backend
        self._clock = site.clock
        self._lease = lease
        self._state = state
        self._own = state.pools[name]
        self._poll_is_due = self._has_polled = self._nudged = False
        self._no_commands_until = -math.inf

    # What the loop asks in each step

    def nudge(self) -> None:
        """Look at once, since the backend knows of a change. Any thread may call this."""
        self._nudged = True
        self._clock.wake()

    def seconds_to_read(self) -> float:
        tasks_wait = bool(self._state.tasks.queues)
        return self.timer.seconds_to_read(self._clock.now(), len(self._lease.logs), tasks_wait)

    def watch(self) -> ToRead:
        """Poll if that is due, and say which logs to read now."""
        due = self._nudged or self._lease.logs.behind or self.seconds_to_read() <= 0
        if due:
            self._nudged, self.timer.read_at = False, self._clock.now()
            self._poll_is_due |= bool(self.arrays) and self.timer.time_to_poll(
                self._clock.now(), self.plan.wants_status
            )
        if self._poll_is_due and not (self.calls.busy or self._has_polled):
            # The scheduler first: all that an ended element wrote is then there to be read.
            due = False
            self.calls.begin(self.poll())
        polled, self._has_polled = self._has_polled, False
        if polled and any(e.started_at is None and not e.pending for e in self._own.elements):
            return ToRead.ALL  # an element has started, and its log is yet to be found
        return ToRead.BUSY if self.arrays and (due or polled) else ToRead.NONE

    def serve_idle(self, is_wanted: Callable[[Submit], bool]) -> bool:
        """Hand tasks to idle elements, or else send those away that are in the way. Say if any."""
        if not self._own.idle:
            return False
        if hand_overs := self.plan.lingering.hand_overs():
            self.hand_overs.carry_out(list(filter(is_wanted, hand_overs)))
            self.timer.handed_at = self._clock.now()
            return True
        self.hand_overs.dismiss(self.plan.lingering.to_dismiss())
        self.hand_overs.beat_if_due()
        return False

    def decide(self, supply: Supply) -> Decision | None:
        if self.calls.busy or self._clock.now() < self._no_commands_until:
            return None
        return self.plan.decide(supply)

    # Operations

    def carry_out(self, decision: Decision) -> Steps[None]:
        try:
            match decision:
                case Submit():
                    yield from self.submit(decision)
                case Withdraw():
                    yield from self._withdraw(decision.array)
                case Recall(element) if element.array.job:
                    yield partial(self._backend.recall, element.array.job, element.job_index)
                case Cancel():
                    yield from self._cancel(decision.elements)
                case ConfirmDead():
                    yield from self._confirm_dead(decision.elements)
                case AskForNodes():
                    nodes = yield partial(self._backend.nodes_to_avoid, *decision)
                    self.plan.avoidance.answers[decision] = nodes
                case Divert(array, nodes):
                    array.avoid_nodes = nodes  # even if it fails, since that costs only time
                    with suppress(SchedulerError):
                        yield partial(self._backend.avoid, array.job, array.resources, nodes)
                case Release(elements):
                    self.record(entries.Died([], _names(elements)))
        except SchedulerBusy as error:
            self.say_no_answer(error)
            self._no_commands_until = self._clock.now() + _AFTER_NO_ANSWER_SECONDS

    def submit(self, submit: Submit) -> Steps[None]:
        array, say = submit.array, self.site.say_now_and_then
        try:
            self.site.tidy(self._lease.run, keep=self._state.arrays)
            job = self.jobs.write(submit)
        except BaseException:
            self.record(entries.Refused(array.number))
            raise
        self.unanswered = array
        try:
            self._accept(array, (yield partial(self._backend.submit, job)))
        except SchedulerUnclear as error:
            say(f"a submission had no clear result, so swath looks for it: {error}")
            self.unclear_at = self._clock.now()
            self.plan.batching.refused(job.size)
        except SchedulerBusy as error:
            self.record(entries.Refused(array.number))
            say(f"waiting, since the scheduler takes no more for now: {error}")
            self.plan.batching.refused(job.size)
        except SchedulerError as error:
            self.record(entries.Refused(array.number))
            if not self.plan.batching.ask_for_less(array, str(error)):
                raise
        self.unanswered = None
        self._lease.journal.flush()

    def poll(self) -> Steps[bool]:
        """Tell the state what the scheduler says. Say whether it answered."""
        asked_at = self._clock.now()
        arrays = [*self.arrays.values()]
        say = self.site.say_now_and_then
        try:
            for array in arrays:
                if not array.job and (found := (yield partial(self._backend.find, array.tag))):
                    self._accept(array, found)
            jobs = list(dict.fromkeys(array.job for array in arrays if array.job))
            self.polls += bool(jobs)
            states = (yield partial(self._backend.states, jobs)) if jobs else {}
        except SchedulerBusy as error:
            self.say_no_answer(error)
            return False
        finally:
            self._poll_is_due, self._has_polled = False, True
            self.timer.polled_at = self._clock.now()
        by_array = {array: states.get(array.job, {}) for array in arrays}
        self._state.observe(by_array, asked_at, self.site.limits.lags)
        for words in {s.words for listed in states.values() for s in listed.values() if s.notable}:
            say(f"jobs are waiting, and the scheduler says: {words}")
        if self.plan.batching.polled(asked_at):
            say("tasks are waiting only because of max_jobs. Raise it to go faster.")
        return True

    def record(self, entry: entries.Entry) -> None:
        """Journal a decision, and apply it just as a replay will."""
        self._lease.journal.add(entry)
        self._state.apply(entry)

    def say_no_answer(self, error: SchedulerBusy) -> None:
        self.site.say_now_and_then(f"waiting for the scheduler to answer: {error}")

    def _accept(self, array: Array, job: str) -> None:
        self.submissions += 1
        self.record(entries.Accepted(array.number, job))
        self.plan.batching.accepted(self._clock.now())

    def _withdraw(self, array: Array) -> Steps[None]:
        # First, because a driver that died halfway would leave the elements held for ever.
        self.record(entries.Withdrawing(array.number))
        self._lease.journal.flush(sync=True)
        self._lease.confirm()
        indices = yield partial(self._backend.withdraw, array.job)
        unstarted = [index for index in indices if array.elements[index].started_at is None]
        self.record(entries.Withdrawn(array.number, unstarted))

    def _cancel(self, elements: Iterable[Element]) -> Steps[None]:
        self._lease.confirm()
        by_job: defaultdict[str, list[Element]] = defaultdict(list)
        for element in (each for each in elements if each.array.job):
            by_job[element.array.job].append(element)
        for job, chosen in by_job.items():
            try:
                yield partial(self._backend.cancel, job, [element.job_index for element in chosen])
            except SchedulerUnclear:
                for element in chosen:
                    element.may_be_cancelled = True
                raise
            for element in chosen:
                element.cancelled = True

    def _confirm_dead(self, dead: list[Element]) -> Steps[None]:
        state = self._state
        logs = self._lease.logs
        names = _names(dead)
        # Now, since a cancel without an answer leaves only CANCELLED for the next try to see.
        too_large = set(filter(self.plan.batching.asked_too_much, dead))
        for element in too_large:
            element.unwanted = True
        # Any that may live on or be requeued goes first, before its tasks move on.
        yield from self._cancel(filter(_may_live_on, dead))
        state.read(logs.read_to_end())
        state.read(logs.stop_waiting(names))
        if not all(element.begun for element in dead) and self.jobs.repair_runner():
            for element in dead:  # so that new elements get their chance
                state.stats[element.array.process].progress(self._clock.now())
        said = {host: logs.scheduler_output(host) for host in {each.host for each in dead}}
        known = [(each, each.state, said[each.host]) for each in dead]
        causes = yield lambda: [cause_of_death(self.site, *each) for each in known]
        for element, name, how in zip(dead, names, causes, strict=True):
            if element in too_large:
                continue  # its tasks leave again with a smaller request, at no cost
            last = element.state
            if last and last.phase is Phase.BLOCKED and element.held and not last.lasting:
                what = "an element is lost" if last.cause is Cause.LOST else _CLEARING
                self.site.say_now_and_then(f"{what}: {last.words}")
            state.blame.died(element, how, logs.partial_output(*name), self.site.lost_records)
        self.record(entries.Died(names))


def _names(elements: Iterable[Element]) -> list[tuple[int, int]]:
    return [(element.array.number, element.index) for element in elements]


def _may_live_on(element: Element) -> bool:
    state = element.state
    return not (state and state.phase is Phase.ENDED and state.cause in _BEYOND_DOUBT)
