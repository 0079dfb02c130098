"""Measures what a driver costs while all of its jobs wait in Slurm's queue."""

import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.contest import environment_with
from benchmarks.tracing import Calls, calls_in, traced
from benchmarks.workloads import SWATH

_SECONDS = 60


def measure(folder: Path, tasks: int) -> tuple[float, Calls]:
    """Return the share of a core, with the scheduler's commands, in the run's second minute."""
    trace = folder / "trace"
    held = ["map", "--on", "slurm", "--cluster-options=--hold", "--count", str(tasks), "true"]
    with psutil.Popen(
        [*traced(trace), *SWATH, *held],
        cwd=folder,
        env=environment_with(folder),
        stderr=subprocess.DEVNULL,
    ) as tracer:
        time.sleep(_SECONDS)
        if tracer.poll() is not None:
            sys.exit("the driver did not wait.")
        (driver,) = tracer.children()
        try:
            start, cpu_before = trace.stat().st_size, sum(driver.cpu_times()[:4])
            time.sleep(_SECONDS)
            return (sum(driver.cpu_times()[:4]) - cpu_before) / _SECONDS, calls_in(trace, start)
        finally:
            driver.send_signal(signal.SIGINT)


def waiting(tasks: int = 1_000_000) -> Iterator[str]:
    yield "| a driver that waits, for a minute | of a core | scheduler calls | store calls |"
    yield "| --- " * 4 + "|"
    for count in (max(1, tasks // 10_000), tasks):
        with tempfile.TemporaryDirectory(prefix="swath-benchmark-") as folder:
            share, calls = measure(Path(folder), count)
        yield f"| {count:,} tasks | {share:.2%} | {calls.scheduler} | {calls.store} |"
