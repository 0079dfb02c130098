"""What is timed. A workload is a function of the number of tasks; a peer is one more contender."""

import os
import sys

from benchmarks.contest import Contender, Workload

CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
_SWATH = [sys.executable, "-m", "swath"]
_PARALLEL = ["parallel", "-k", f"-j{CORES}"]


def commands(tasks: int = 10_000) -> Workload:
    """The cost of a task. xargs keeps no order, result or log, so it is the floor."""
    command = "echo hello {}"
    floor = ["xargs", f"-P{CORES}", "-I{}", "bash", "-c", command]
    return Workload(
        f"{tasks:,} commands",
        "".join(f"{n}\n" for n in range(tasks)),
        [f"hello {n}" for n in range(tasks)],
        [
            Contender("xargs", floor, keeps_order=False),
            Contender("swath", [*_SWATH, "map", command]),
            Contender("GNU parallel", [*_PARALLEL, command]),
        ],
    )


def startup(tasks: int = 1) -> Workload:
    """The cost of a run."""
    values = [str(n) for n in range(tasks)]
    return Workload(
        f"start-up, with {tasks:,} command",
        "",
        values,
        [
            Contender("GNU parallel", [*_PARALLEL, "echo", ":::", *values]),
            Contender("swath", [*_SWATH, "map", "echo", ":::", *values]),
        ],
    )


WORKLOADS = {workload.__name__: workload for workload in (commands, startup)}
