"""This module keeps what is known of each array and element, and says when an element is dead.

Two witnesses speak about an element: its log and the scheduler. Either may be late, and the
scheduler may be wrong. So an element keeps its room and its tasks until both agree that it is
over, or until the scheduler has called it gone for a whole grace period.

An element has *ended* when its log says so, and is *gone* when the scheduler does. It is then
*over* if it holds no task, or else *dead* after the grace period. Either way it is then retired,
and no longer *live*. One that lingers is *idle* once its log says that it waits for more tasks. It
is retired when another takes its place (`plan.lingering`).
"""

import math
from array import array
from collections.abc import Hashable, Sequence
from enum import Enum, auto

from msgspec import Struct, field

from swath.formats.causes import Cause
from swath.formats.log import ElementStart
from swath.model.jobs import ElementState, Phase
from swath.model.policy import Policy
from swath.model.resources import Resources
from swath.state.entries import Intent, Place
from swath.state.hosts import HostRecord

_ALIVE = (Phase.PENDING, Phase.RUNNING)
REQUEUE_SECONDS = 10.0  # a scheduler may be this late in calling an element running
_SILENT_PULSES = 4
_WITHOUT_PULSES_SECONDS = 300.0  # stands for the time between them
_NOTICED_LATE_SECONDS = 30.0  # the least by which a scheduler's word follows a node's crash


class Withdrawal(Enum):
    """An array's pending elements are withdrawn at most once, in these steps."""

    NOT_ASKED = auto()
    ASKED = auto()
    DONE = auto()


class Allocation(Struct, frozen=True):
    """Each element of a job that lingers has this. Only the driver that submitted it knows."""

    kind: Hashable  # see `plan.allocations.kind_of`
    task: Resources
    request: Resources
    seconds: float  # its time limit, as far as one is known
    most_at_once: int


class Array(Struct, eq=False):
    """An array is one submission or hand-over. `Intent` has the fields that a journal keeps."""

    number: int
    process: str
    resources: Resources
    pack: int
    throttle: int | None
    guessed: bool
    submitted_at: float
    checked: bool = False
    retries: int = 0
    pool: str = ""
    tag: str = ""
    pulse_seconds: float | None = None
    avoid_hosts: Sequence[str] = ()
    avoid_nodes: Sequence[str] = ()  # which the scheduler keeps it off
    job: str = ""  # its id, once the scheduler is known to have it
    withdrawal: Withdrawal = Withdrawal.NOT_ASKED
    may_requeue: bool = False  # it is detached, so an element that has ended may run again
    lingers: bool = False
    allocation: Allocation | None = None
    places: Sequence[Place] = ()  # if it was handed to elements that linger
    elements: list["Element"] = field(default_factory=list)
    live: int = 0

    def with_groups(self, groups: Sequence[Sequence[int]]) -> "Array":
        self.elements = [Element(self, index, group) for index, group in enumerate(groups)]
        self.live = len(groups)
        return self

    def take_places(self, job: str, places: Sequence[Place]) -> None:
        """Put its elements where idle ones are, in a job that is running."""
        self.job, self.places, self.withdrawal = job, places, Withdrawal.DONE
        for element in self.elements:
            element.started_at = element.active_at = self.submitted_at

    @classmethod
    def of(cls, intent: Intent, now: float) -> "Array":
        shape = (intent.resources, intent.pack, intent.throttle, intent.guessed)
        rest = (intent.checked, intent.retries, intent.pool, intent.tag)
        made = cls(intent.array, intent.process, *shape, now, *rest)
        made.pulse_seconds, made.avoid_hosts = intent.pulse_seconds, intent.avoid_hosts
        made.with_groups(intent.groups).lingers = intent.lingers
        if intent.places:
            made.take_places(intent.job, intent.places)
        return made


class Element:
    """An element is one index of an array: one allocation, which runs one group of tasks."""

    __slots__ = (
        *("array", "index", "tasks", "held", "begun", "running", "live", "recalled", "unwanted"),
        *("cancelled", "start", "executions", "started_at", "active_at", "ended_at"),
        *("state", "gone_since", "last_seen_gone_at", "observed_at", "runs_since"),
        *("requeued_at", "record", "task_at", "saved", "may_be_cancelled", "execution"),
        *("idle_since", "idle_until"),
    )

    def __init__(self, parent: Array, index: int, tasks: Sequence[int]) -> None:
        self.array = parent
        self.index = index
        self.tasks = array("I", tasks)
        self.held = 0  # how many of its tasks are still its business
        self.begun = 0
        self.running: dict[int, int] = {}  # each running task's turn in this element
        self.live = True  # it counts against the limits
        self.recalled = False
        self.unwanted = False  # it is to go, since tasks of it were cancelled
        self.cancelled = False  # the scheduler has been told so
        self.may_be_cancelled = False  # a cancel got no answer, so its end may be swath's own doing
        # From its log, by the driver's clock:
        self.start: ElementStart | None = None  # of its latest execution, with its host
        self.executions = 0
        self.execution = 0  # the one that is idle
        self.idle_since = self.idle_until = -math.inf
        self.started_at: float | None = None
        self.active_at = -math.inf
        self.task_at = -math.inf  # when its latest task started
        self.ended_at: float | None = None
        self.saved: set[int] = set()  # the running tasks that have changed their checkpoints
        self.record: HostRecord | None = None  # of its host, in a driver's pool of many
        # From the scheduler:
        self.state: ElementState | None = None
        self.gone_since: float | None = None
        self.last_seen_gone_at = self.observed_at = -math.inf
        self.runs_since = math.inf  # without a suspension
        self.requeued_at = math.inf  # since when it is pending, though it had started

    @property
    def is_steady(self) -> bool:
        """Say whether neither it nor its host has anything to be settled."""
        return not (self.running or self.saved or (self.record and self.record.streak_starts))

    @property
    def pending(self) -> bool:
        waits = self.state is None or self.state.phase is Phase.PENDING
        return self.live and waits and self.started_at is None and self.gone_since is None

    @property
    def job_index(self) -> int:
        """Return its index as the scheduler knows it."""
        return self.array.places[self.index].job_index if self.array.places else self.index

    @property
    def place(self) -> Place:
        return Place(self.job_index, self.execution, self.array.number, self.index)

    @property
    def host(self) -> str | None:
        return self.start and self.start.host

    @property
    def short_host(self) -> str:
        """Return its host by either witness, without the domain that only one may give, or ""."""
        return (self.host or (self.state.host if self.state else "")).partition(".")[0]

    def inherit(self, idle: "Element") -> None:
        """Take on what is known of the job of the element whose place it takes."""
        self.started_at, self.state = idle.started_at, idle.state
        self.observed_at, self.runs_since = idle.observed_at, idle.runs_since

    def begin(self, start: ElementStart, now: float) -> None:
        """Note a new execution, which makes void what an earlier one was doing."""
        self.start = start
        self.active_at = now
        self.ended_at = None
        self.begun = 0
        self.started_at = now if self.started_at is None else self.started_at
        self.running.clear()
        self.saved.clear()
        self.requeued_at = math.inf
        self.executions += 1

    def observe(self, state: ElementState | None, asked_at: float, lags: bool) -> None:
        may_wait = state and state.phase in (Phase.PENDING, Phase.ENDED)
        if state and state.requeued and may_wait and not self.array.may_requeue:
            # The guard in its script ends it unstarted, so its tasks need not wait for that.
            phase = Phase.ENDED if state.phase is Phase.ENDED else Phase.BLOCKED
            state = ElementState(phase, "the scheduler requeued it", Cause.LOST, host_failed=True)
        is_pending = state is not None and state.phase is Phase.PENDING
        if is_pending and lags and self.started_at is not None:
            state = ElementState(Phase.RUNNING)
        elif self._is_requeued(is_pending, asked_at):
            state = ElementState(Phase.BLOCKED, "the scheduler requeued it", Cause.LOST)
        runs = state and state.phase is Phase.RUNNING and not state.suspended
        self.runs_since = min(self.runs_since, asked_at) if runs else math.inf
        self.observed_at = asked_at
        has_turned_up = state is not None and self.state is None  # so it may have only just ended
        # No driver clears away a detached element that is blocked, so it was there until now.
        was_there = self.array.may_requeue and self.state and self.state.phase is Phase.BLOCKED
        self.state = state
        if state and state.phase in _ALIVE:
            self.gone_since = None
            return
        if self.gone_since is None or has_turned_up or was_there:
            self.gone_since = asked_at
        self.last_seen_gone_at = asked_at

    def _is_requeued(self, is_pending: bool, asked_at: float) -> bool:
        """Believe it at once if its log has ended. After a crash, it takes two answers in a row."""
        if not is_pending or self.array.may_requeue or self.started_at is None:
            self.requeued_at = math.inf
            return False
        if self.ended_at is not None:
            return self.ended_at < asked_at
        if self.active_at >= asked_at:
            return False
        self.requeued_at = min(self.requeued_at, asked_at)
        return asked_at >= max(self.requeued_at, self.active_at) + REQUEUE_SECONDS

    def is_over(self) -> bool:
        """Say whether it is gone with no task in its hands, so that its death needs no proof."""
        if self.gone_since is None or self.held or (self.unwanted and not self.cancelled):
            return False
        if self.state and (self.state.phase is Phase.BLOCKED or self.state.cause is not Cause.LOST):
            return self.state.phase is not Phase.BLOCKED
        # Silence may be a lie, and a lost element may come back, so the log must agree.
        return bool(self.array.job and self.begun) and not self.running

    def dead_at(self, policy: Policy, store_lag: float) -> float:
        """Return when to stop waiting for its records."""
        if self.gone_since is None:
            return math.inf
        phase = self.state and self.state.phase
        never_ran = self.state and self.state.cause is Cause.START and self.started_at is None
        if never_ran or (self.ended_at is not None and not self.array.may_requeue):
            grace = 0.0
        elif phase is Phase.UNREACHABLE:
            pulse = self.array.pulse_seconds or policy.pulse_seconds
            grace = _SILENT_PULSES * (pulse or _WITHOUT_PULSES_SECONDS) + store_lag
            if pulse and self.start:  # its silence began before the scheduler noticed
                return max(self.gone_since + policy.ended_grace, self.active_at + grace)
        elif self.state and self.state.host_failed:
            # A known log is opened anew for each read. Only a new one can still be hidden.
            unseen = 0.0 if self.start else min(store_lag, _NOTICED_LATE_SECONDS)
            grace = policy.ended_grace + unseen
        elif phase:
            grace = policy.ended_grace + store_lag
        else:
            grace = max(store_lag, policy.absent_grace if self.array.job else policy.unclear_grace)
        if phase and not grace:
            return self.gone_since
        return max(self.gone_since, self.active_at) + grace  # silence counts after its last record

    def needs_second_look(self, dead_at: float) -> bool:
        """Say whether it is unlisted, but was last asked about before its grace period ended."""
        return self.state is None and self.last_seen_gone_at < dead_at


class PoolState:
    """This has one pool's arrays, and what they have shown of its queue."""

    def __init__(self) -> None:
        self.arrays: dict[int, Array] = {}  # those with a live element
        self.gone: dict[Element, None] = {}  # by the scheduler's word, but not yet retired
        self.idle: dict[Element, None] = {}  # likewise, the longest idle first
        self.allocated: set[Element] = set()
        self.watches_hosts = False  # it has a live driver, and may have more than one host
        self.peak = 0  # of allocated elements
        self.peak_at = math.inf
        self._shortest_wait = math.inf

    @property
    def elements(self) -> list[Element]:
        """Return the live elements."""
        return [each for array in self.arrays.values() for each in array.elements if each.live]

    @property
    def wait_seconds(self) -> float:
        return 0.0 if self._shortest_wait == math.inf else self._shortest_wait

    def allocate(self, element: Element, now: float) -> None:
        self.allocated.add(element)
        self._shortest_wait = min(self._shortest_wait, now - element.array.submitted_at)
        self.seen_running(len(self.allocated), now)

    def seen_running(self, elements: int, now: float) -> None:
        if elements > self.peak:
            self.peak, self.peak_at = elements, now
