"""Times a rerun, its dry run and `swath why`, beside the run that they look back on."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.contest import PROGRAMS
from benchmarks.scale import measure
from benchmarks.workloads import SWATH
from swath.model.units import format_size


def rerun(tasks: int = 1_000_000) -> Iterator[str]:
    """Every task of the run lies behind the file. `why` shows the first 50."""
    yield f"| {tasks:,} tasks | seconds | of the run's | CPU seconds | peak memory |"
    yield "| --- " * 5 + "|"
    with tempfile.TemporaryDirectory(prefix="swath-benchmark-") as name:
        folder, trace = Path(name), [*SWATH, "why", "sum.txt"]
        total = f"{sum(n * n for n in range(tasks))}\n"
        run = [*SWATH, "run", "--quiet", str(PROGRAMS / "published_sum.py"), f"tasks={tasks}"]
        costs = {
            "the run": measure(folder, run, total),
            "`why`, which indexes it": measure(folder, trace, "square(n=0)"),
            "`why` again": measure(folder, trace, "square(n=0)"),
        }
        for title, flags, expected in (
            ("a dry run", ["--dry-run", "--json"], f'"reuse": {tasks}, "run": 0,'),
            ("the run again", [], total),
        ):
            shutil.rmtree(folder / f"swath-{os.getuid()}")  # so that each starts with no index
            costs[title] = measure(folder, [*run, *flags], expected)
    for title, (seconds, cpu_seconds, peak) in costs.items():
        share = seconds / costs["the run"].seconds
        yield f"| {title} | {seconds:.2f} | {share:.2%} | {cpu_seconds:.2f} | {format_size(peak)} |"
