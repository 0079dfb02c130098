"""Where a run stands at one moment. The cost follows its elements, and not its tasks."""

from collections import Counter, defaultdict
from typing import NamedTuple

from swath.driver.summary import Summary
from swath.model.jobs import Phase
from swath.model.tasks import TaskSource
from swath.plan.plan import Plan

STATES = ("waiting", "queued", "running", "done", "reused", "failed")


class Progress(NamedTuple):
    run: str
    counts: dict[str, Counter[str]]  # by process and state
    growing: set[str]  # the processes that may get more tasks
    waits: Counter[str]  # elements, by the scheduler's words on why they wait


def take_stock(plan: Plan, summary: Summary, source: TaskSource) -> Progress:
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    waits: Counter[str] = Counter()
    for (process, outcome), count in summary.outcomes.items():
        counts[process][outcome] = count
    for lane in plan.ledger.lanes.values():
        counts[lane.process.name]["waiting"] += len(lane)
    for array in plan.arrays.values():
        for element in (element for element in array.elements if element.live):
            running = min(len(element.running), element.held)
            counts[array.process].update(running=running, queued=element.held - running)
            state = element.state
            if state and state.words and (element.pending or state.phase is Phase.BLOCKED):
                waits[state.words] += 1
    # An adopted run may have arrays of processes that the source no longer knows.
    known = {lane.process.name for lane in plan.ledger.lanes.values()}
    known.update(process for process, _ in summary.outcomes)
    return Progress(summary.run, dict(counts), set(filter(source.more_can_come, known)), waits)
