"""Measures the driver's own CPU time for each task, also beside the swath of other checkouts."""

import json
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.contest import PROGRAMS
from benchmarks.scale import measure

# Given a number of tasks, a command returns swath's arguments and a line that it must print.
Command = Callable[[int], tuple[list[str], str]]


class Cpu(NamedTuple):
    """CPU seconds are counted for the driver alone, and with all the processes that it starts."""

    driver: float
    total: float


def workflow(tasks: int) -> tuple[list[str], str]:
    words = ["run", "--quiet", str(PROGRAMS / "squares.py"), f"tasks={tasks}"]
    return words, f"{sum(n * n for n in range(tasks))}\n"


def resumed_map(tasks: int) -> tuple[list[str], str]:
    words = ["map", "--quiet", "--resume", "--count", str(tasks), "echo hello {}"]
    return words, f"hello {tasks - 1}\n"


def run_twice(python: str, command: Command, tasks: int) -> list[Cpu]:
    """Return what a first run costs, and a rerun that reuses every task."""
    words, expected = command(tasks)
    swath, costs = [python, str(PROGRAMS / "own_cpu.py")], []
    with tempfile.TemporaryDirectory(prefix="swath-benchmark-") as name:
        folder = Path(name)
        for _ in range(2):
            total = measure(folder, [*swath, *words], expected).cpu_seconds
            costs.append(Cpu(float((folder / "cpu").read_text()), total))
        measure(folder, [*swath, "status", "--json"], "jobs")
        if json.loads((folder / "out").read_text())["jobs"]:
            sys.exit(f"this submitted tasks again: swath {' '.join(words)}")
    return costs


def per_task(python: str, command: Command, tasks: int) -> list[Cpu]:
    """Leave out what a run of one task costs, which is mostly the start."""
    few, many = run_twice(python, command, 1), run_twice(python, command, tasks + 1)
    return [
        Cpu((large.driver - small.driver) / tasks, (large.total - small.total) / tasks)
        for small, large in zip(few, many, strict=True)
    ]


def driver(tasks: int = 100_000, *, rounds: int = 3, against: Sequence[str] = ()) -> Iterator[str]:
    """The checkouts take turns, and a ratio is taken within each round. `map` has fewer tasks."""
    pythons = {"this": sys.executable}
    pythons |= {each: str(Path(each).absolute() / ".venv/bin/python") for each in against}
    names = list(pythons)
    yield "| CPU for each task | checkout | driver, µs | ÷ this | with its jobs, µs | ÷ this |"
    yield "| --- " * 6 + "|"
    for title, command, count in (
        ("Python tasks", workflow, tasks),
        ("commands of `map --resume`", resumed_map, max(1, tasks // 10)),
    ):
        costs: dict[str, list[list[Cpu]]] = {name: [] for name in names}
        for python in pythons.values():  # or the first round would pay for compiling bytecode
            run_twice(python, command, 1)
        for number in range(rounds):
            first = number % len(names)
            for name in names[first:] + names[:first]:
                costs[name].append(per_task(pythons[name], command, count))
        for turn, kind in enumerate(("first run", "rerun")):
            for name in names:
                own, base = ([each[turn] for each in costs[n]] for n in (name, "this"))
                yield f"| {count:,} {title}, {kind} | {name} | {cells(own, base)} |"


def cells(own: Sequence[Cpu], base: Sequence[Cpu]) -> str:
    """Return the median of each figure over the rounds, and that of its ratio to `base`."""
    texts = []
    for values, others in zip(zip(*own, strict=True), zip(*base, strict=True), strict=True):
        ratios = [value / other for value, other in zip(values, others, strict=True)]
        texts += f"{median(values) * 1e6:.1f}", f"{median(ratios):.2f}"
    return " | ".join(texts)
