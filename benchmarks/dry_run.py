"""Times the dry run of a finished workflow beside its rerun."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.contest import PROGRAMS
from benchmarks.scale import Cost, measure, run_squares
from benchmarks.workloads import SWATH
from swath.model.units import format_size


def dry_run_of_squares(folder: Path, tasks: int, finished: int) -> Cost:
    words = ["run", "--dry-run", "--json", str(PROGRAMS / "squares.py"), f"tasks={tasks}"]
    return measure(folder, [*SWATH, *words], f'"reuse": {finished}, "run": {tasks - finished},')


def dry_run(tasks: int = 1_000_000, *, rounds: int = 3) -> Iterator[str]:
    """Each command starts with no index and the same store, and a ratio is taken in each round."""
    commands = {
        "the run again": lambda folder: run_squares(folder, tasks, []),
        "its dry run": lambda folder: dry_run_of_squares(folder, tasks, tasks),
        "a dry run with one task more": lambda folder: dry_run_of_squares(folder, tasks + 1, tasks),
    }
    titles = list(commands)
    costs: dict[str, list[Cost]] = {title: [] for title in titles}
    with tempfile.TemporaryDirectory(prefix="swath-benchmark-") as name:
        first = Path(name, "first")
        first.mkdir()
        run_squares(first, tasks, [])
        for number in range(rounds):
            for title in titles[number % len(titles) :] + titles[: number % len(titles)]:
                with tempfile.TemporaryDirectory(dir=name) as folder:
                    shutil.copytree(first / ".swath", Path(folder, ".swath"))
                    costs[title].append(commands[title](Path(folder)))
    yield f"| {tasks:,} finished tasks | seconds | ÷ the run again | CPU seconds | peak memory |"
    yield "| --- " * 5 + "|"
    for title, own in costs.items():
        ratios = [a.seconds / b.seconds for a, b in zip(own, costs[titles[0]], strict=True)]
        seconds, cpu_seconds, peak = map(median, zip(*own, strict=True))
        ratio = f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        yield f"| {title} | {seconds:.1f} | {ratio} | {cpu_seconds:.1f} | {format_size(peak)} |"
