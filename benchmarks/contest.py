"""Runs the contenders of one workload in turns, and checks what each prints."""

import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

PROGRAMS = Path(__file__).parent / "programs"
PEERS = Path(__file__).parents[1] / ".peers" / "bin"


class Contender(NamedTuple):
    """A contender is one program's way to run a workload."""

    name: str
    command: Sequence[str | Path]  # run in an empty folder, with a line of input for each task
    tasks: int  # one that would take hours gets fewer, so times are compared per task
    arrange: Callable[[list[str]], list[str]] = list  # `sorted` if it keeps no order
    prints: bool = True
    needs: Path | None = None  # a program, if not the command's first word


class Workload(NamedTuple):
    """A workload is a set of tasks that several contenders run."""

    title: str
    answer: Callable[[int], str]  # the line that a task prints
    contenders: list[Contender]  # the others are measured against the first
    repeats: int = 1  # of each round
    times_itself: bool = False  # each contender leaves its seconds in the file `seconds`


class Measurement(NamedTuple):
    """A measurement is what one run of one contender took and left."""

    tasks: int
    seconds: float
    cpu_seconds: float  # of the processes that it waited for
    files: int

    @property
    def per_task(self) -> float:
        return self.seconds / self.tasks


Results = dict[str, list[Measurement]]


def hold(workload: Workload, rounds: int) -> Results:
    """Each round starts with the next contender, so that none always follows the same one."""
    present = []
    for each in workload.contenders:
        if shutil.which(needed := each.needs or each.command[0]):
            present.append(each)
        else:
            print(f"{each.name} is left out: there is no {needed}.", file=sys.stderr)
    results = {contender.name: [] for contender in present}
    # Nobody's settings take part, but what a contender caches in one round serves in the next.
    with tempfile.TemporaryDirectory() as home:
        for number in range(rounds * workload.repeats):
            first = number % len(present)
            for contender in present[first:] + present[:first]:
                results[contender.name].append(measure(workload, contender, home))
    return results


def environment_with(home: str | Path) -> dict[str, str]:
    environment = {**os.environ, "HOME": str(home), "XDG_CONFIG_HOME": str(home)}
    environment["PATH"] += f":{PEERS}"
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    return environment


def measure(workload: Workload, contender: Contender, home: str) -> Measurement:
    values = range(contender.tasks)
    with tempfile.TemporaryDirectory(prefix="swath-benchmark-") as folder:
        began_at, cpu_before = time.perf_counter(), _children_cpu_seconds()
        done = subprocess.run(
            contender.command,
            input="".join(f"{value}\n" for value in values),
            capture_output=True,
            text=True,
            cwd=folder,
            env=environment_with(home),
        )
        seconds, cpu_seconds = time.perf_counter() - began_at, _children_cpu_seconds() - cpu_before
        if workload.times_itself and not done.returncode:
            seconds = float(Path(folder, "seconds").read_text())
        files = len(list(Path(folder).rglob("*")))
    expected = list(map(workload.answer, values)) if contender.prints else []
    printed = done.stdout.splitlines()
    if done.returncode or contender.arrange(printed) != contender.arrange(expected):
        sys.exit(f"{contender.name} gave a wrong result (status {done.returncode}).\n{done.stderr}")
    return Measurement(contender.tasks, seconds, cpu_seconds, files)


def table(workload: Workload, results: Results) -> str:
    """Return medians in Markdown. A ratio is taken within each round, as speeds drift."""
    base_name, base = next(iter(results.items()))
    lines = [
        f"| {workload.title} | tasks | seconds | time per task ÷ that of {base_name} (range) "
        "| CPU seconds | files left |",
        "| --- " * 6 + "|",
    ]
    for name, runs in results.items():
        tasks, seconds, cpu_seconds, files = map(median, zip(*runs, strict=True))
        ratios = [run.per_task / other.per_task for run, other in zip(runs, base, strict=True)]
        ratio = f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        cells = f"{tasks:,.0f} | {seconds:.2f} | {ratio} | {cpu_seconds:.2f} | {files:,.0f}"
        lines.append(f"| {name} | {cells} |")
    return "\n".join(lines)


def _children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
