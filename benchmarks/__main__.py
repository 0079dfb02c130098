"""This module is the command `python -m benchmarks`."""

import json
import os
import platform
import subprocess
from statistics import median

import click

from benchmarks.alignment import alignment
from benchmarks.bridges import bridges
from benchmarks.contest import PEERS, PROGRAMS, hold, table
from benchmarks.driver import driver
from benchmarks.rerun import rerun
from benchmarks.rounds import linger, linger_on_nodes
from benchmarks.scale import largest, live_status, scale
from benchmarks.simulated import bad_nodes, simulated
from benchmarks.waiting import waiting
from benchmarks.workloads import CORES, WORKLOADS

_STUDIES = (
    scale,
    largest,
    live_status,
    rerun,
    driver,
    waiting,
    alignment,
    bridges,
    linger,
    linger_on_nodes,
    simulated,
    bad_nodes,
)
_WITHOUT_PEERS = {study.__name__: study for study in _STUDIES}
_ON_SLURM = ("slurm", "waiting", "linger", "linger_on_nodes", "alignment", "bridges")


@click.command()
@click.argument("names", nargs=-1, type=click.Choice([*WORKLOADS, *_WITHOUT_PEERS]))
@click.option("--rounds", default=3, type=click.IntRange(1), help="Runs of each contender.")
@click.option("--tasks", type=click.IntRange(1), help="Instead of each benchmark's own number.")
@click.option("--skip", metavar="PEER", multiple=True, help="Leave out this contender.")
@click.option("--plot", metavar="FILE", help="Draw the contenders' times per task.")
@click.option(
    "--against",
    metavar="CHECKOUT",
    multiple=True,
    type=click.Path(exists=True, file_okay=False),
    help="In `driver`, also measure the swath in this checkout's .venv.",
)
def main(
    names: tuple[str, ...],
    rounds: int,
    tasks: int | None,
    skip: tuple[str, ...],
    plot: str | None,
    against: tuple[str, ...],
) -> None:
    """Run these benchmarks, or all that need no scheduler. swath and its peers take turns."""
    print(
        f"{CORES} cores ({platform.machine()}), Python {platform.python_version()}, "
        f"load {os.getloadavg()[0]:.1f} at the start, rounds: {rounds}"
    )
    size, per_task = [tasks] if tasks else [], {}
    for name in names or [n for n in (*WORKLOADS, *_WITHOUT_PEERS) if n not in _ON_SLURM]:
        print()
        if name in _WITHOUT_PEERS:
            options = {"rounds": rounds, "against": against} if name == "driver" else {}
            for line in _WITHOUT_PEERS[name](*size, **options):
                print(line, flush=True)
            continue
        workload = WORKLOADS[name](*size)
        workload = workload._replace(
            contenders=[each for each in workload.contenders if not each.name.startswith(skip)]
        )
        results = hold(workload, rounds)
        print(table(workload, results), flush=True)
        per_task[workload.title] = {
            name: median(run.per_task for run in runs) for name, runs in results.items()
        }
    if plot and per_task:
        command = [PEERS / "python", PROGRAMS / "plot.py", plot]
        subprocess.run(command, input=json.dumps(per_task), text=True, check=True)


main()
