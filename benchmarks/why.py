"""Times `swath why` beside the run that made the file."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.contest import PROGRAMS
from benchmarks.scale import measure
from benchmarks.workloads import SWATH
from swath.model.units import format_size


def why(tasks: int = 1_000_000) -> Iterator[str]:
    """Every task of the run lies behind the file. The text shows the first 50, and JSON all."""
    yield f"| {tasks:,} tasks | seconds | of the run's | CPU seconds | peak memory |"
    yield "| --- " * 5 + "|"
    with tempfile.TemporaryDirectory(prefix="swath-benchmark-") as name:
        folder, trace = Path(name), [*SWATH, "why", "sum.txt"]
        run = [*SWATH, "run", "--quiet", str(PROGRAMS / "published_sum.py"), f"tasks={tasks}"]
        costs = {
            "the run": measure(folder, run, f"{sum(n * n for n in range(tasks))}\n"),
            "`why`, which indexes it": measure(folder, trace, "square(n=0)"),
            "`why` again": measure(folder, trace, "square(n=0)"),
            "`why --json`": measure(folder, [*trace, "--json"], f"square(n={tasks - 1})"),
        }
    for title, (seconds, cpu_seconds, peak) in costs.items():
        share = seconds / costs["the run"].seconds
        yield f"| {title} | {seconds:.2f} | {share:.2%} | {cpu_seconds:.2f} | {format_size(peak)} |"
