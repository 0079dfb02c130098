"""Defines the workloads. Each is a function of the number of tasks, and a peer is a contender."""

import os
import subprocess
import sys

from benchmarks.contest import PEERS, PROGRAMS, Contender, Workload

CORES = len(os.sched_getaffinity(0))
SWATH = [os.path.join(os.path.dirname(sys.executable), "swath")]
_COMMAND = "echo hello {}"
_PEERS_PYTHON = PEERS / "python"
_POOL = "ProcessPoolExecutor"
_PARALLEL = ["parallel", "-k", f"-j{CORES}"]
# HyperQueue and Dask can listen on every address, so they get a network that has only loopback.
_ON_LOOPBACK = [
    *("unshare", "--map-root-user", "--net", "--uts", "sh", "-c"),
    *('hostname localhost && ip link set lo up && exec "$@"', "sh"),
]


def commands(tasks: int = 10_000) -> Workload:
    """Time a command. xargs keeps no order, result or log, so it is the floor."""
    hyperqueue = [*_ON_LOOPBACK, _PEERS_PYTHON, PROGRAMS / "with_hyperqueue.py"]
    return Workload(
        "commands, local",
        "hello {}".format,
        [
            _floor(tasks),
            Contender("swath", [*SWATH, "map", _COMMAND], tasks),
            Contender("GNU parallel", [*_PARALLEL, _COMMAND], tasks),
            *(
                Contender(
                    f"HyperQueue, output {fate}",
                    [*hyperqueue, fate, str(CORES)],
                    tasks,
                    prints=fate == "kept",
                    needs=_PEERS_PYTHON,
                )
                for fate in ("discarded", "kept")
            ),
            _parsl("local", CORES, tasks),
            _snakemake(_share(tasks, 10), f"--cores={CORES}"),
        ],
    )


def programs(tasks: int = 10_000) -> Workload:
    """Time a command that is a real program, beside xargs with no shell."""
    floor = ["xargs", f"-P{CORES}", "-n1", "/bin/echo", "hello"]
    return Workload(
        "programs, local",
        "hello {}".format,
        [
            Contender("xargs", floor, tasks, sorted),
            Contender("swath", [*SWATH, "map", f"/bin/{_COMMAND}"], tasks),
        ],
    )


def slurm(tasks: int = 10_000) -> Workload:
    """Time a command through the Slurm cluster that the environment names."""
    slots, few = slurm_slots(), _share(tasks, 100)
    array = (
        f"sbatch --wait --quiet --array=0-{few - 1} --output=%a "
        f"--wrap 'echo hello $SLURM_ARRAY_TASK_ID' >&2 && xargs cat"
    )
    cluster = ["--executor=cluster-generic", "--cluster-generic-submit-cmd=sbatch --parsable"]
    return Workload(
        "commands through Slurm",
        "hello {}".format,
        [
            _floor(tasks),
            Contender("swath", [*SWATH, "map", "--on", "slurm", _COMMAND], tasks),
            _parsl("slurm", slots, tasks),
            Contender("one plain array", ["sh", "-c", array], few),
            Contender("submitit", [_PEERS_PYTHON, PROGRAMS / "with_submitit.py"], few),
            _snakemake(few, f"--jobs={few}", *cluster),
        ],
    )


def calls(tasks: int = 100_000) -> Workload:
    """Time a Python call that is submitted by itself."""
    return _calls("calls by submit", "submit", tasks, {"Dask": _share(tasks, 20)})


def mapped(tasks: int = 100_000) -> Workload:
    """Time a Python call among those of one `map`."""
    return _calls("calls by map", "map", tasks, {"joblib": tasks, "Dask": _share(tasks, 20)})


def round_trips(tasks: int = 2000) -> Workload:
    """Time a call and the wait for its result, less the executor's start."""
    workload = _calls("one call and its result", "one", tasks, {"Dask": _share(tasks, 10)})
    return workload._replace(times_itself=True)


def _calls(title: str, how: str, tasks: int, peers: dict[str, int]) -> Workload:
    program = PROGRAMS / "calls.py"
    own = [Contender(n, [sys.executable, program, n, how], tasks) for n in (_POOL, "swath")]
    others = [
        Contender(
            name, [*_ON_LOOPBACK, _PEERS_PYTHON, program, name, how], count, needs=_PEERS_PYTHON
        )
        for name, count in peers.items()
    ]
    return Workload(title, lambda n: str(n * n), own + others)


def startup(tasks: int = 1) -> Workload:
    """Time the start and end of a run."""
    words = ["true", ":::", *(str(n + 1) for n in range(tasks))]
    return Workload(
        "start-up",
        str,
        [
            Contender("GNU parallel", ["parallel", *words], tasks, prints=False),
            Contender("swath", [*SWATH, "map", "--store=~/store", *words], tasks, prints=False),
            Contender("swath, making its store", [*SWATH, "map", *words], tasks, prints=False),
        ],
        repeats=10,
    )


def threads(tasks: int = 8) -> Workload:
    """Time matrix products side by side, with swath's limit on their threads and without."""
    command = f"{_PEERS_PYTHON} {PROGRAMS / 'product.py'} {{}}"
    limited = [*SWATH, "map", f"-j{tasks}"]
    free = [*limited, f"--env=OMP_NUM_THREADS={CORES}"]  # which is what NumPy takes by itself
    return Workload(
        "matrix products",
        lambda n: str(n * n),
        [
            Contender("swath", [*limited, command], tasks, needs=_PEERS_PYTHON),
            Contender("swath, with no limit", [*free, command], tasks, needs=_PEERS_PYTHON),
            Contender("GNU parallel", [*_PARALLEL, f"-j{tasks}", command], tasks),
        ],
    )


def slurm_slots() -> int:
    reply = subprocess.run(["sinfo", "-h", "-o", "%C"], capture_output=True, text=True, check=True)
    return int(reply.stdout.split("/")[-1])


def _share(tasks: int, parts: int) -> int:
    return max(1, tasks // parts)


def _floor(tasks: int) -> Contender:
    return Contender(
        "xargs", ["xargs", f"-P{CORES}", "-I{}", "bash", "-c", _COMMAND], tasks, sorted
    )


def _parsl(where: str, workers: int, tasks: int) -> Contender:
    return Contender(
        "Parsl", [_PEERS_PYTHON, PROGRAMS / "with_parsl.py", where, str(workers)], tasks
    )


def _snakemake(tasks: int, *options: str) -> Contender:
    command = [PEERS / "snakemake", "--quiet", "all", "--snakefile", PROGRAMS / "Snakefile"]
    return Contender("Snakemake", [*command, *options, "--config", f"tasks={tasks}"], tasks)


WORKLOADS = {
    workload.__name__: workload
    for workload in (commands, programs, slurm, calls, mapped, round_trips, startup, threads)
}
