"""Runs other tools on the Slurm that the environment names, with swath and without."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.contest import PEERS, PROGRAMS
from benchmarks.scale import measure
from benchmarks.workloads import SWATH

_WRAP = [*SWATH, "wrap", "--quiet", "--on", "slurm", "--"]


def bridges(jobs: int = 1000) -> Iterator[str]:
    """A client that would take long by itself gets fewer jobs, so times are compared per job."""
    snakefile = ["--quiet", "--snakefile", str(PROGRAMS / "two_rules.smk"), "--jobs=unlimited"]
    ours = [sys.executable, "-m", "snakemake", *snakefile, "--executor=swath", "--swath-on=slurm"]
    generic = ["--executor=cluster-generic", "--cluster-generic-submit-cmd=sbatch --parsable"]
    loop = ["bash", str(PROGRAMS / "submit_all.sh"), "{}"]
    submitit = [sys.executable, str(PROGRAMS / "map_array.py"), "{}"]
    # Each has its command and its jobs with swath and then without, and its jobs for each number.
    clients = {
        "a loop of `sbatch`": ([*_WRAP, *loop], jobs, loop, jobs, 1),
        "Snakemake": (
            *([*ours, "--config", "jobs={}"], jobs),
            *([str(PEERS / "snakemake"), *snakefile, *generic, "--config", "jobs={}"], jobs // 10),
            2,
        ),
        "submitit": ([*_WRAP, *submitit], jobs, submitit, jobs // 10, 1),
    }
    if jar := os.environ.get("CROMWELL_JAR"):
        cromwell = [sys.executable, str(PROGRAMS / "with_cromwell.py"), jar, "{}"]
        clients["Cromwell"] = [*_WRAP, *cromwell], jobs // 10, cromwell, jobs // 10, 1
    yield "| client | jobs | seconds | time per job ÷ swath's | submissions | elements | |"
    yield "| --- " * 7 + "|"
    for name, (with_swath, many, alone, few, per_number) in clients.items():
        base = None
        for title, command, count in (
            (f"{name}, with swath", with_swath, many),
            (name, alone, few),
        ):
            seconds, counts, remark = _run([w.format(count) for w in command], count // per_number)
            base = base or seconds / count
            figures = f"{count:,} | {seconds:.1f} | {seconds / count / base:.1f}"
            yield f"| {title} | {figures} | {counts[0]:,} | {counts[1]:,} | {remark} |"


def _run(command: list[str], numbers: int) -> tuple[float, list[int], str]:
    with tempfile.TemporaryDirectory(prefix="swath-benchmark-") as name:
        before = _counted_by_slurm()
        seconds = measure(Path(name), command, f"{sum(range(numbers))}\n").seconds
        counts = [now - then for now, then in zip(_counted_by_slurm(), before, strict=True)]
        if not (times := Path(name, "times")).exists():
            return seconds, counts, ""
        spans = re.findall(r"(\d+)m([\d.]+)s", times.read_text().splitlines()[1])
        cpu_seconds = sum(60 * int(minutes) + float(rest) for minutes, rest in spans)
        return seconds, counts, f"{1000 * cpu_seconds / numbers:.1f} ms of CPU a call"


def _counted_by_slurm() -> list[int]:
    """Return the submissions and the started elements so far."""
    text = subprocess.run(["sdiag"], capture_output=True, text=True, check=True).stdout
    patterns = r"REQUEST_SUBMIT_BATCH_JOB .*?count:(\d+)", r"Jobs started: +(\d+)"
    return [int(match[1]) if (match := re.search(each, text)) else 0 for each in patterns]
