"""Measures what tasks cost HTCondor's schedd.

Run `testbed/htcondor up`, and then `python -m benchmarks.schedd`.
"""

import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click
import psutil

from tests.support.sites import Visit, htcondor
from tests.support.waiting import until

_TASK = "echo {} >> ran"
_LONGEST_WAIT_SECONDS = 3600


class Cost(NamedTuple):
    """A cost is what one way of submitting the tasks took from the schedd."""

    schedd_seconds: float
    children_seconds: float  # a shadow for each claim, and the workers that answer queries
    wall_seconds: float
    clusters: int


def one_submission_each(site: Visit, tasks: int) -> int:
    for task in range(tasks):
        description = (
            "executable = /bin/bash\ntransfer_executable = false\nshould_transfer_files = NO\n"
            f"""arguments = "-c '{_TASK.format(task)}'"\nqueue\n"""
        )
        site.user.run("condor_submit", "-", stdin=description.encode())
    # By the tasks' own file, so that waiting costs the schedd nothing.
    until(lambda: len(site.user.lines_of("ran")) >= tasks, _LONGEST_WAIT_SECONDS)
    return tasks


def with_swath(site: Visit, tasks: int, flags: tuple[str, ...] = ()) -> int:
    site.map(*flags, "--count", str(tasks), _TASK)
    return len(site.user.status()["jobs"])


CONTENDERS: dict[str, Callable[[Visit, int], int]] = {
    "one condor_submit each": one_submission_each,
    "swath --group 1": partial(with_swath, flags=("--group", "1")),
    "swath": with_swath,
}


def measure(contender: Callable[[Visit, int], int], tasks: int) -> Cost:
    """From before the first submission until the queue is empty."""
    pool = htcondor.Pool()
    with tempfile.TemporaryDirectory() as home, htcondor.visit(Path(home)) as site:
        schedd = _schedd(pool)
        before, began_at = schedd.cpu_times(), time.monotonic()
        clusters = contender(site, tasks)
        until(lambda: not site.queued())
        after, wall_seconds = schedd.cpu_times(), time.monotonic() - began_at
        if sorted(map(int, site.user.lines_of("ran"))) != list(range(tasks)):
            raise click.ClickException("not every task ran exactly once.")
    own, children = (sum(after[at : at + 2]) - sum(before[at : at + 2]) for at in (0, 2))
    return Cost(own, children, wall_seconds, clusters)


def _schedd(pool: htcondor.Pool) -> psutil.Process:
    master = psutil.Process(int(pool.config.with_name("master.pid").read_text()))
    return next(child for child in master.children() if child.name() == "condor_schedd")


@click.command()
@click.option("--tasks", default=1000, type=click.IntRange(1), help="How many really run.")
def main(tasks: int) -> None:
    """Measure the schedd's CPU time for the same tasks, submitted in three ways."""
    print(f"{tasks} tasks, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f} at the start\n")
    print("| how | clusters | schedd CPU s | cut | its children's CPU s | wall s |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    baseline = None
    for name, contender in CONTENDERS.items():
        cost = measure(contender, tasks)
        baseline = baseline or cost.schedd_seconds
        print(
            f"| {name} | {cost.clusters} | {cost.schedd_seconds:.2f} "
            f"| {1 - cost.schedd_seconds / baseline:.1%} | {cost.children_seconds:.2f} "
            f"| {cost.wall_seconds:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
