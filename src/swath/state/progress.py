"""This module says how far a run has got. Its cost grows with elements, and not with tasks."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from swath.model.jobs import Phase
from swath.state.run import RunState

STATES = ("waiting", "queued", "running", "done", "reused", "failed")


class Progress(NamedTuple):
    """This is where a run stands at one moment."""

    run: str
    counts: dict[str, Counter[str]]  # by process and state
    growing: set[str]  # the processes that may get more tasks
    waits: Counter[str]  # elements, by the scheduler's words on why they wait


def progress_of(state: RunState, run: str, more_can_come: Callable[[str], bool]) -> Progress:
    counts = {
        process: Counter({each.word: count for each, count in by_state.items()})
        for process, by_state in state.tasks.by_process(given_only=state.has_source).items()
    }
    waits = Counter(
        element.state.words
        for pool in state.pools.values()
        for element in pool.elements
        if element.state and element.state.words
        if element.pending or element.state.phase is Phase.BLOCKED
    )
    # An adopted run may have arrays of processes that the source no longer knows.
    known = (name for name, given in state.tasks.counts if given or not state.has_source)
    return Progress(run, counts, set(filter(more_can_come, known)), waits)
