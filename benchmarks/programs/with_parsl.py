"""Runs `echo hello I` for each line of input: with_parsl.py local|slurm WORKERS."""

import sys
from pathlib import Path

import parsl
from parsl.executors import HighThroughputExecutor
from parsl.launchers import SimpleLauncher
from parsl.providers import LocalProvider, SlurmProvider


@parsl.bash_app
def hello(value, stdout):
    return f"echo hello {value}"


if __name__ == "__main__":
    where, workers = sys.argv[1], int(sys.argv[2])
    provider = LocalProvider()
    if where == "slurm":
        provider = SlurmProvider(
            cores_per_node=workers, init_blocks=1, exclusive=False, launcher=SimpleLauncher()
        )
    executor = HighThroughputExecutor(
        address="127.0.0.1", max_workers_per_node=workers, provider=provider
    )
    with parsl.load(parsl.Config([executor], usage_tracking=0, initialize_logging=False)):
        futures = [hello(value, stdout=f"out/{value}") for value in sys.stdin.read().split()]
        for future in futures:
            future.result()
            print(Path(future.stdout).read_text(), end="")
