import os
import platform

import click

from benchmarks.contest import hold, table
from benchmarks.workloads import CORES, WORKLOADS


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(WORKLOADS)))
@click.option("--rounds", default=5, type=click.IntRange(1), help="Runs of each contender.")
@click.option("--tasks", type=click.IntRange(1), help="Instead of each workload's own number.")
@click.option("--skip", metavar="PEER", multiple=True, help="Leave out this contender.")
def main(names: tuple[str, ...], rounds: int, tasks: int | None, skip: tuple[str, ...]) -> None:
    """Time swath beside its peers, in turns, on these workloads or on all."""
    print(
        f"{CORES} cores ({platform.machine()}), Python {platform.python_version()}, "
        f"load {os.getloadavg()[0]:.1f} at the start, rounds: {rounds}"
    )
    for name in names or WORKLOADS:
        workload = WORKLOADS[name](tasks) if tasks else WORKLOADS[name]()
        workload = workload._replace(
            contenders=[each for each in workload.contenders if each.name not in skip]
        )
        print(f"\n{table(workload, hold(workload, rounds))}", flush=True)


main()
