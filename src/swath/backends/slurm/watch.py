"""This module tells a wait that will end from one that will not, where a reason cannot."""

import time
from collections.abc import Iterator, Sequence

from msgspec import structs

from swath.backends.slurm import listing
from swath.backends.slurm.listing import Row
from swath.backends.slurm.survey import Survey
from swath.formats.causes import Cause
from swath.model.jobs import ElementState, Phase

_STALE_REASON_SECONDS = 90.0  # Slurm renews its reasons about once a minute


class Watch:
    """A watch turns the rows of this cluster's `squeue` into states, and remembers what it must."""

    def __init__(self, survey: Survey) -> None:
        self.with_driver: set[str] = set()  # jobs whose elements are not to start twice
        self.withdrawn: set[str] = set()  # jobs that swath itself has held
        self._survey = survey
        self._nodes: dict[tuple[str, str], str] = {}  # of the elements that last ran
        self._idle_since: tuple[frozenset[Row], float] = (frozenset(), 0.0)

    def states(
        self, rows: Sequence[Row], numbers: Sequence[str]
    ) -> Iterator[tuple[Row, ElementState]]:
        """Take all of the user's rows, and yield those of these jobs with their states."""
        idle_seconds = self._idle_seconds(rows)
        last_nodes, self._nodes, wanted = self._nodes, {}, set(numbers)
        for row in (row for row in rows if row.number in wanted):
            node = row.node or last_nodes.get((row.number, row.indices), "")
            state = listing.state_of(row, node and self._survey.read_nodes().host_of(node))
            if node:
                self._nodes[row.number, row.indices] = node
            if state.phase is Phase.PENDING and self._starts_in_vain(row):
                failed = bool(node) and node in self._survey.read_nodes(1).down
                words = "Slurm requeued it" + " when its node failed" * failed
                host = self._survey.read_nodes().host_of(node)
                state = ElementState(
                    Phase.BLOCKED, words, Cause.LOST, host=host, host_failed=failed
                )
            elif row.waits and row.partition:
                state = self._judge(row, state, idle_seconds)
            yield row, state

    def _starts_in_vain(self, row: Row) -> bool:
        """Say whether the guard would end it after minutes of waiting. Others' holds are kept."""
        is_free = row.priority != "0" and row.number in self.with_driver
        return row.was_requeued and (is_free or row.number in self.withdrawn)

    def _idle_seconds(self, rows: Sequence[Row]) -> float | None:
        """Return for how long the same jobs have waited with none running, or None if one runs."""
        is_idle = all(row.waits or row.has_ended for row in rows)
        waiting = frozenset(Row(*row[:2], "", "", "") for row in rows if row.waits and is_idle)
        if waiting != self._idle_since[0]:
            self._idle_since = waiting, time.monotonic()
        return time.monotonic() - self._idle_since[1] if is_idle else None

    def _judge(self, row: Row, state: ElementState, idle_seconds: float | None) -> ElementState:
        """Name the limit behind a reason. While other jobs run, a shared limit is just a wait."""
        is_shared = idle_seconds is not None and listing.SHARED_LIMIT.search(row.reason)
        if not (state.lasting or is_shared):
            return state
        cluster = self._survey.refresh()
        found = cluster.explain(row.reason, row.chosen, row.demand)
        bounds = [each for each in found if each]
        if bounds and len(bounds) < len(found):  # the reason is only that of one partition
            return ElementState(Phase.PENDING, row.reason)
        for words, is_lasting in bounds[:1]:
            if is_lasting or state.lasting:
                return listing.never(row.reason, words)
            return ElementState(Phase.PENDING, f"{row.reason}: {words}", notable=True)
        if listing.OWN_LIMIT.search(row.reason) and (idle_seconds or 0) > _STALE_REASON_SECONDS:
            words = (
                f"{row.reason}, though none of your jobs runs. One job alone may be over that "
                "limit: ask for less, or choose another queue, account or QOS."
            )
            return structs.replace(state, words=words, notable=True)
        return state
