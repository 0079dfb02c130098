"""Measures how close the plan comes to the best possible finish, on a model of a cluster."""

import heapq
import math
from collections.abc import Callable, Iterator
from random import Random
from typing import NamedTuple

from benchmarks.model_cluster import Load, ModelCluster
from tests.simulation.bad_nodes import LONG, SHORT, TROUBLES, cost_of

_SEEDS = 20
_BAD_NODE_SEEDS = 3


class Row(NamedTuple):
    """A row of the table is one set of tasks on one cluster, with the ratio to aim at."""

    title: str
    durations: Callable[[Random], list[float]]
    slots: int
    target: float
    alike: bool = True  # so that one seed is enough
    wait: float = 30.0
    max_jobs: int = 1000
    arrival_gap: float = 0.0
    against_a_pool: bool = False
    has_costs: bool = False  # whether the driver's own work takes time

    def bound(self, durations: list[float]) -> float:
        if self.against_a_pool:  # an ideal one, which takes the tasks in order
            free_at = [0.0] * self.slots
            for seconds in durations:
                heapq.heapreplace(free_at, free_at[0] + seconds)
            return self.wait + max(free_at)
        last_arrival = (len(durations) - 1) * self.arrival_gap
        return self.wait + max(sum(durations) / self.slots, max(durations), last_arrival)

    def run(self, seed: int) -> tuple[float, Load]:
        durations = self.durations(Random(seed))
        load = ModelCluster(
            durations, self.slots, self.wait, self.max_jobs, self.arrival_gap, self.has_costs
        ).run()
        return load.finish / self.bound(durations), load


def _equal(count: int, seconds: float) -> Callable[[Random], list[float]]:
    return lambda _: [seconds] * count


def _log_normal(random: Random) -> list[float]:
    return [random.lognormvariate(math.log(5), 1.5) for _ in range(100_000)]


_MIXED = [1800.0] * 200 + [1.0] * 10_000
_MIX = "10,000 of 1 s and 200 of 30 min"
ROWS = [
    Row("1,000,000 of 0.1 s", _equal(10**6, 0.1), 1000, 1.05),
    Row("1,000,000 of 1 s", _equal(10**6, 1), 1000, 1.10),
    Row("1,000 of 1 h", _equal(1000, 3600), 1000, 1.01),
    Row("1,000 of 1 h, after a wait of 2 h", _equal(1000, 3600), 1000, 1.01, wait=7200),
    Row(f"{_MIX}, shuffled", lambda r: r.sample(_MIXED, len(_MIXED)), 500, 1.10, alike=False),
    Row(f"{_MIX}, longest first", lambda _: _MIXED, 500, 1.10),
    Row(f"{_MIX}, longest last", lambda _: _MIXED[::-1], 500, 1.10),
    Row("5,000 of 2 min", _equal(5000, 120), 50, 1.02),
    Row("16 of 20 s", _equal(16, 20), 8, 1.05),
    Row("10,000 of 1 s, one every 0.5 s", _equal(10_000, 1), 500, 1.01, arrival_gap=0.5),
    Row("100,000 log-normal", _log_normal, 500, 1.10, alike=False, against_a_pool=True),
    Row(
        "10,000,000 of 1 s, `max_jobs` 20,000",
        _equal(10**7, 1),
        20_000,
        1.10,
        max_jobs=20_000,
        has_costs=True,
    ),
]


def simulated(tasks: float = math.inf) -> Iterator[str]:
    """Yield the rows of up to that many tasks. Each figure is the worst over the seeds."""
    yield (
        "| simulated tasks | slots | finish ÷ bound | target | submissions | elements "
        "| scheduler calls/s | file operations/s |"
    )
    yield "| --- " * 8 + "|"
    for row in (row for row in ROWS if len(row.durations(Random(0))) <= tasks):
        ratios, loads = zip(*map(row.run, range(1 if row.alike else _SEEDS)), strict=True)
        cells = (
            f"{row.title} | {row.slots:,} | {max(ratios):.3f} | {row.target:.2f}",
            f"{max(load.submissions for load in loads):,}",
            f"{max(load.elements for load in loads):,}",
            f"{max(load.scheduler_calls / load.finish for load in loads):.2f}",
            f"{max(load.file_operations / load.finish for load in loads):.0f}",
        )
        yield f"| {' | '.join(cells)} |"


def bad_nodes(tasks: float = math.inf) -> Iterator[str]:
    """Yield the finish with one bad node in twenty, over that on the healthy nineteen alone.

    This runs the whole driver. Each cell has the worst ratio, and all failed tasks, over the seeds.
    """
    ways = {"excluded": True, "handed back": False}
    columns = [(load, way) for load in (SHORT, LONG) if load.count <= tasks for way in ways]
    titles = (f"{load.count:,} of about {load.seconds:g} s, {way}" for load, way in columns)
    yield f"| one node in twenty | {' | '.join(titles)} |"
    yield "| --- " * (1 + len(columns)) + "|"
    for title, trouble in TROUBLES.items():
        cells = []
        for load, way in columns:
            costs = [
                cost_of(trouble, load, can_avoid=ways[way], seed=n) for n in range(_BAD_NODE_SEEDS)
            ]
            failed = sum(cost.failed for cost in costs)
            cells.append(
                f"{max(cost.ratio for cost in costs):.2f}" + f", {failed} failed" * bool(failed)
            )
        yield f"| {title} | {' | '.join(cells)} |"
