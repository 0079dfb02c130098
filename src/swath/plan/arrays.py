"""What is known of each array and element, and when an element counts as dead.

Two witnesses speak about an element: its log and the scheduler. Either may be late, and the
scheduler may be wrong. So an element keeps its room and its tasks until both agree that it is
over, or until the scheduler has called it gone for a whole grace period.
"""

import math
from array import array
from collections.abc import Sequence
from enum import Enum, auto

from swath.formats.causes import Cause
from swath.model.jobs import ElementState, Phase
from swath.model.policy import Policy
from swath.model.resources import Resources

_ALIVE = (Phase.PENDING, Phase.RUNNING)
_SILENT_PULSES = 4


class Withdrawal(Enum):
    NOT_ASKED = auto()
    ASKED = auto()
    DONE = auto()


class Array:
    def __init__(
        self,
        number: int,
        process: str,
        groups: Sequence[Sequence[int]],
        resources: Resources,
        pack: int,
        throttle: int | None,
        guessed: bool,
        now: float,
    ) -> None:
        self.number = number
        self.process = process
        self.resources = resources  # of each task
        self.pack = pack
        self.throttle = throttle
        self.guessed = guessed  # its groups were cut before any task had been measured
        self.submitted_at = now
        self.accepted = False  # the scheduler is known to have it
        self.withdrawal = Withdrawal.NOT_ASKED
        self.elements = [Element(self, index, group) for index, group in enumerate(groups)]
        self.live = len(self.elements)


class Element:
    __slots__ = (
        *("array", "index", "tasks", "held", "begun", "running", "live", "recalled"),
        *("executions", "started_at", "active_at", "ended_at", "state", "gone_since", "gone_until"),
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
        # From its log, by the driver's clock:
        self.executions = 0
        self.started_at: float | None = None
        self.active_at = -math.inf
        self.ended_at: float | None = None
        # From the scheduler:
        self.state: ElementState | None = None
        self.gone_since: float | None = None
        self.gone_until = -math.inf

    @property
    def pending(self) -> bool:
        waits = self.state is None or self.state.phase is Phase.PENDING
        return self.live and waits and self.started_at is None and self.gone_since is None

    def observe(self, state: ElementState | None, asked_at: float, lags: bool) -> None:
        over = self.ended_at is not None and self.ended_at < asked_at
        if state and state.phase is Phase.PENDING:
            if lags and self.started_at is not None:
                state = ElementState(Phase.RUNNING)
            elif over:
                state = ElementState(Phase.BLOCKED, "the scheduler requeued it")
        has_turned_up = state is not None and self.state is None  # so it may have only just ended
        self.state = state
        if state and state.phase in _ALIVE:
            self.gone_since = None
            return
        if self.gone_since is None or has_turned_up:
            self.gone_since = asked_at
        self.gone_until = asked_at

    def is_over(self) -> bool:
        """Gone with no task in its hands, so that there is nothing to inquire into."""
        if self.gone_since is None or self.held:
            return False
        if self.state:
            return self.state.phase is not Phase.BLOCKED
        # Silence may be a lie, so the log must agree.
        return self.array.accepted and bool(self.begun) and not self.running

    def dead_at(self, policy: Policy, store_lag: float) -> float:
        """When to stop waiting for its records. `certain` says that the backend cannot be wrong."""
        if self.gone_since is None:
            return math.inf
        phase = self.state and self.state.phase
        never_ran = self.state and self.state.cause is Cause.START and not self.executions
        if self.ended_at is not None or never_ran:
            grace = 0.0
        elif phase is Phase.UNREACHABLE:
            grace = _SILENT_PULSES * (policy.pulse_seconds or 0) + store_lag
        elif phase:
            grace = policy.ended_grace + store_lag
        else:
            grace = max(
                store_lag, policy.absent_grace if self.array.accepted else policy.unclear_grace
            )
        return max(self.gone_since, self.active_at) + grace if grace else self.gone_since

    def needs_second_look(self, dead_at: float) -> bool:
        """Silence counts only if the scheduler was still silent at the end of the grace period."""
        return self.state is None and self.gone_until < dead_at
