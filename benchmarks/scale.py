"""Times a very large workflow: its run, the commands that look at it, and a rerun."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.contest import PROGRAMS, environment_with
from benchmarks.tracing import calls_in, traced
from benchmarks.workloads import SWATH
from swath.model.units import format_size


class Cost(NamedTuple):
    """A cost is what one command took, with the processes that it waited for."""

    seconds: float
    cpu_seconds: float
    peak_bytes: int  # of the largest of its processes


def measure(folder: Path, command: list[str], expected: str) -> Cost:
    """Run a command that must print `expected`. What it prints is left in the file `out`."""
    began_at = time.perf_counter()
    with open(folder / "out", "wb") as out:
        environment = {**environment_with(folder), "TMPDIR": str(folder)}
        child = subprocess.Popen(command, cwd=folder, env=environment, stdout=out)
        _, child.returncode, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - began_at
    with open(folder / "out") as out:
        if child.returncode or not any(expected in line for line in out):
            sys.exit(f"this gave a wrong result: {' '.join(command)}")
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)


def run_squares(folder: Path, tasks: int, before: list[str]) -> Cost:
    command = [*before, *SWATH, "run", "--quiet", str(PROGRAMS / "squares.py"), f"tasks={tasks}"]
    return measure(folder, command, f"{sum(n * n for n in range(tasks))}\n")


def scale(tasks: int = 1_000_000) -> Iterator[str]:
    """A run of a tenth of the size comes before and after, since a machine's speed drifts."""
    yield f"| a workflow of {tasks:,} Python tasks | seconds | CPU seconds | peak memory | |"
    yield "| --- " * 5 + "|"
    with tempfile.TemporaryDirectory(prefix="swath-benchmark-") as name:
        before, folder, after = (Path(tempfile.mkdtemp(dir=name)) for _ in range(3))
        tenths = [run_squares(before, tasks // 10, [])]
        run = run_squares(folder, tasks, [])
        tenths.append(run_squares(after, tasks // 10, []))
        ratios = " and ".join(f"{run.seconds / (10 * tenth.seconds):.2f}" for tenth in tenths)
        files = len(list(folder.glob(".swath/**/*")))
        yield _row("the run", run, f"{files} files; per task {ratios} times a tenth's")
        for title, words, expected in (
            ("status, the first time", ["status"], f"{tasks:,}"),
            ("status again", ["status"], f"{tasks:,}"),
            ("status --tasks csv", ["status", "--tasks", "csv"], f"square,{tasks - 1},done"),
            ("report", ["report", "-o", "-"], f"{tasks:,} done"),
        ):
            cost = measure(folder, [*SWATH, *words], expected)
            size = format_size((folder / "out").stat().st_size)
            yield _row(title, cost, f"{cost.seconds / run.seconds:.2%} of the run; prints {size}")
        again = run_squares(folder, tasks, traced(folder / "trace"))
        measure(folder, [*SWATH, "status", "--json"], "jobs")
        submissions = len(json.loads((folder / "out").read_text())["jobs"])
        yield _row(
            "the run again",
            again,
            f"{run.seconds / again.seconds:.1f} times as fast; {submissions} submissions; "
            f"{calls_in(folder / 'trace').store} calls name the store",
        )


def largest(tasks: int = 10_000_000) -> Iterator[str]:
    yield f"| a workflow of {tasks:,} Python tasks | seconds | CPU seconds | peak memory | |"
    yield "| --- " * 5 + "|"
    with tempfile.TemporaryDirectory(prefix="swath-benchmark-") as name:
        yield _row("the run", run_squares(Path(name), tasks, []), "")


def live_status(tasks: int = 1_000_000) -> Iterator[str]:
    """The run has finished that many calls, and its driver waits for more."""
    yield f"| `status` of a live run of {tasks:,} | seconds | CPU seconds | peak memory | |"
    yield "| --- " * 5 + "|"
    program = f"import swath; pool = swath.Executor(); print(max(pool.map(abs, range({tasks}))))"
    with tempfile.TemporaryDirectory(prefix="swath-benchmark-") as name:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(
            [sys.executable, "-uc", f"{program}; input()"], cwd=name, **pipes
        ) as driver:
            driver.stdout.readline()
            first, second = (measure(Path(name), [*SWATH, "status"], f"{tasks:,}") for _ in "12")
            driver.communicate(b"\n")
    yield _row("the first time", first, "")
    yield _row("the second time", second, f"{second.seconds / first.seconds:.3f} of the first")


def _row(title: str, cost: Cost, remark: str) -> str:
    seconds, cpu_seconds, peak = cost
    return f"| {title} | {seconds:.2f} | {cpu_seconds:.2f} | {format_size(peak)} | {remark} |"
