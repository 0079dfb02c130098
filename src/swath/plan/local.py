"""This module adapts batching to this machine, where there is no queue to spare."""

from swath.plan.batching import Batching, Supply
from swath.plan.decisions import Recall
from swath.state.arrays import Element
from swath.state.queues import TaskQueue

_INTAKE_LIMIT = 50_000
_LEAST_RECALL_SECONDS = 0.1


class LocalBatching(Batching):
    """This starts whatever fits at once, and has a busy element hand back when a core is idle."""

    def intake_limit(self) -> int:
        return _INTAKE_LIMIT

    def recall(self, now: float) -> Recall | None:
        busy = [each for each in self._pool.elements if each.running and not each.recalled]
        if not self.wants_unstarted_back:
            busy = [each for each in busy if self._is_worth_recalling(each, now)]
        if not busy:
            return None
        chosen = max(busy, key=lambda element: element.held - len(element.running))
        chosen.recalled = True
        return Recall(chosen)

    def _group_size(self, queue: TaskQueue, pack: int, free: int, more: bool) -> int:
        # A recalled element's core is about to be free. With no share left for it, the tasks would
        # be recalled again at once, and go back and forth.
        sharers = free + sum(element.recalled for element in self._pool.elements)
        settings = queue.process.settings
        stats = self._state.stats[queue.process.name]
        if stats.task_seconds is None:  # a second round costs next to nothing, so do not guess
            return settings.group or pack
        share = (len(queue) + queue.dealt) / sharers
        return self._grouping.size(settings, queue.resources, pack, stats.task_seconds, share)

    def _should_leave(
        self, queue: TaskQueue, full: bool, has_room: bool, supply: Supply, now: float
    ) -> bool:
        return True

    def _is_worth_recalling(self, element: Element, now: float) -> bool:
        """Say whether its unstarted tasks could be running on a core that is idle."""
        unstarted = element.held - len(element.running)
        stats = self._state.stats
        own = stats[element.array.process]
        shape = self._state.tasks.shape(element.tasks[-1])
        at_stake = max(now - element.active_at, unstarted * (own.task_seconds or 0) / 2)
        return (
            unstarted > 0
            and shape is not None
            and not shape.process.settings.group
            and at_stake > max(_LEAST_RECALL_SECONDS, own.startup_seconds)
            and self._room().elements(element.array.resources, 1) > 0
        )
