"""This module keeps a `temporary` process from running far ahead of those that follow it.

A scheduler starts a user's jobs in about the order of their submission. So a consumer would wait
behind all of its producer's array, and every temporary file would be in the store at once.

The first array still leaves whole, since nothing says yet how much the site will run at once. If a
follower then waits behind it, its pending elements are withdrawn. From when a follower has had a
task, the producer's leave a *stretch* at a time.
"""

import math

from swath.model.policy import Policy
from swath.model.tasks import ProcessInfo
from swath.state.arrays import Array, PoolState
from swath.state.run import RunState
from swath.state.tasks import TaskQueue, TaskState

_MOST_STRETCHES = 20  # of one process, since each may cost a wait in the queue


class Pacing:
    """Pacing limits what one pool submits of temporary processes. It leaves the others alone."""

    def __init__(self, state: RunState, pool: PoolState, policy: Policy) -> None:
        self._state = state
        self._pool = pool
        self._policy = policy
        self._producers: dict[str, ProcessInfo] = {}
        self._slots = 1  # the most tasks that have run at once

    def most_tasks(self, queue: TaskQueue) -> float:
        """Return how many tasks of a queue may leave now."""
        if not (process := queue.process).followers:
            return math.inf
        self._producers[process.name] = process
        stretch = self._stretch(process.name)
        unstarted = (self._count(f, TaskState.WAITING, TaskState.QUEUED) for f in process.followers)
        if sum(unstarted) > stretch:
            return 0
        if not any(self._count(each, *TaskState) for each in process.followers):
            return math.inf
        room = stretch - self._count(process.name, TaskState.QUEUED)
        return room if 2 * room >= stretch else 0

    def largest_group(self, queue: TaskQueue, free: int = 1) -> float:
        """Return a size at which one round of elements takes no more than a stretch of tasks."""
        name = queue.process.name
        is_guess = self._state.stats[name].task_seconds is None
        elements = max(self._pool.peak, free if is_guess else 1)
        sizes = (
            math.ceil(self._count(each.name, *TaskState) / (_MOST_STRETCHES * elements))
            for each in self._producers.values()
            if name == each.name or name in each.followers
            if self._count(each.name, TaskState.WAITING, TaskState.QUEUED) > self._slots
        )
        return max(sizes, default=math.inf)

    def to_withdraw(self, arrays: list[Array]) -> list[Array]:
        """Return those of the arrays that keep a follower's elements pending."""
        chosen, settled = [], self._state.now() - self._policy.plateau_seconds
        for name, process in self._producers.items() if self._pool.peak_at < settled else ():
            followers = (a for a in self._pool.arrays.values() if a.process in process.followers)
            waiting = (a.number for a in followers if a.submitted_at < settled and _pending(a))
            first = min(waiting, default=0)
            ahead = [a for a in arrays if a.process == name and a.number < first and _pending(a)]
            if ahead and sum(map(_pending, ahead)) > self._stretch(name):
                chosen += ahead
        return chosen

    def _stretch(self, process: str) -> int:
        """Return how many tasks keep the site busy until more have come through its queue."""
        self._slots = max(self._slots, self._pool.peak, self._state.tasks.total(TaskState.RUNNING))
        seconds = self._state.stats[process].task_seconds
        rounds = 0.5 + (self._pool.wait_seconds / seconds if seconds else 0)
        return math.ceil(
            max(self._slots * rounds, self._count(process, *TaskState) / _MOST_STRETCHES)
        )

    def _count(self, process: str, *states: TaskState) -> int:
        counts = self._state.tasks.counts.get((process, True))
        return sum(counts.by_state[state] for state in states) if counts else 0


def _pending(array: Array) -> int:
    return sum(element.held for element in array.elements if element.pending)
