"""This module tells a wait that will end from one that will not, where a reason cannot."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import structs

from swath.backends.slurm import listing
from swath.backends.slurm.listing import Row
from swath.backends.slurm.survey import Survey
from swath.formats.causes import Cause
from swath.model.jobs import ElementState, Phase

_NOW_SECONDS = 0.5  # so that one poll reads the nodes once
_STALE_REASON_SECONDS = 90.0  # Slurm renews its reasons about once a minute


class Watch:
    """A watch turns the rows of this cluster's `squeue` into states, and remembers what it must."""

    def __init__(self, survey: Survey) -> None:
        self.submitted: set[str] = set()  # by this process, and not cancelled by it
        self._survey = survey
        self._looks = Counter[Row]()
        self._idle_since: tuple[frozenset[Row], float] = (frozenset(), 0.0)

    def states(
        self, rows: Sequence[Row], numbers: Sequence[str]
    ) -> Iterator[tuple[Row, ElementState]]:
        """Take all of the user's rows, and yield those of these jobs with their states."""
        idle_seconds = self._idle_seconds(rows)
        wanted = set(numbers)
        self._looks = Counter({row: self._looks[row] for row in rows if row in self._looks})
        for row in (row for row in rows if row.number in wanted):
            state = listing.state_of(row, row.node and self._survey.read_nodes().host_of(row.node))
            was_cancelled = row.state == "CANCELLED" and row.node and row.number in self.submitted
            if row.failed_to_launch or was_cancelled:
                state = self._after_prolog(row, state)
            elif row.waits and row.partition:
                state = self._judge(row, state, idle_seconds)
            yield row, structs.replace(state, requeued=True) if row.was_requeued else state

    def _after_prolog(self, row: Row, state: ElementState) -> ElementState:
        """Blame a failed prolog, of which only the drained node's reason tells.

        Slurm then cancels a job that it may not requeue, and forgets the node of one that it may.
        """
        self._looks[row] += 1  # the node is drained a moment later, so one look may be too early
        nodes = self._survey.read_nodes(_NOW_SECONDS if self._looks[row] <= 2 else math.inf)
        failed = nodes.failed_prologs
        node = row.node or max(failed, key=failed.__getitem__, default="")
        if node not in failed:
            return state
        words = f"the site's prolog failed, and Slurm has drained {node}"
        return ElementState(state.phase, words, Cause.START, host=nodes.host_of(node))

    def _idle_seconds(self, rows: Sequence[Row]) -> float | None:
        """Return for how long the same jobs have waited with none running, or None if one runs."""
        is_idle = all(row.waits or row.has_ended for row in rows)
        waiting = frozenset(Row(*row[:2], "", "", "") for row in rows if row.waits and is_idle)
        if waiting != self._idle_since[0]:
            self._idle_since = waiting, time.monotonic()
        return time.monotonic() - self._idle_since[1] if is_idle else None

    def _judge(self, row: Row, state: ElementState, idle_seconds: float | None) -> ElementState:
        """Name the limit behind a reason, if the job is over it by itself."""
        if not (state.lasting or listing.SHARED_LIMIT.search(row.reason)):
            return state
        # While others run, the limit is most likely just full, which is not worth a call.
        is_current = idle_seconds is None and self._survey.is_complete
        cluster = self._survey.read_all() if is_current else self._survey.refresh()
        found = cluster.explain(row.reason, row.chosen, row.demand)
        over = [each for each in found if each.words]
        if over and len(over) < len(found):  # the reason is only that of one partition
            return ElementState(Phase.PENDING, row.reason)
        if over and (over[0].lasts or state.lasting):
            return listing.never(row.reason, over[0].words)
        if over:
            return ElementState(Phase.PENDING, f"{row.reason}: {over[0].words}", notable=True)
        # Others may fill a group's limit, so one that is known to fit is no cause for doubt.
        in_doubt = listing.OWN_LIMIT.search(row.reason) or not found[0].is_known
        is_stuck = in_doubt and (idle_seconds or 0) > _STALE_REASON_SECONDS
        if is_stuck and not (state.notable or state.lasting):
            words = (
                f"{row.reason}, though none of your jobs runs. One job alone may be over that "
                "limit: then ask for less, or choose another queue, account or QOS."
            )
            return structs.replace(state, words=words, notable=True)
        return state
