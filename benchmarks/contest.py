"""Runs the contenders of one workload in turns, and checks what each prints."""

import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple


class Contender(NamedTuple):
    name: str
    command: Sequence[str]  # run in an empty folder, with the workload's input
    keeps_order: bool = True


class Workload(NamedTuple):
    title: str
    stdin: str
    expected: list[str]
    contenders: list[Contender]  # the others are measured against the first


class Measurement(NamedTuple):
    seconds: float
    cpu_seconds: float
    files: int


def hold(workload: Workload, rounds: int) -> dict[str, list[Measurement]]:
    """Each round starts with the next contender, so that none always follows the same one."""
    present = [each for each in workload.contenders if shutil.which(each.command[0])]
    for absent in (each for each in workload.contenders if each not in present):
        print(f"{absent.name} is left out: there is no {absent.command[0]}.", file=sys.stderr)
    results = {contender.name: [] for contender in present}
    for number in range(rounds):
        first = number % len(present)
        for contender in present[first:] + present[:first]:
            results[contender.name].append(measure(workload, contender))
    return results


def measure(workload: Workload, contender: Contender) -> Measurement:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as home:
        # A home of its own, so that nobody's settings take part.
        environment = {**os.environ, "HOME": home, "XDG_CONFIG_HOME": home}
        began_at, cpu_before = time.perf_counter(), _children_cpu_seconds()
        done = subprocess.run(
            contender.command,
            input=workload.stdin,
            capture_output=True,
            text=True,
            cwd=folder,
            env=environment,
        )
        seconds, cpu_seconds = time.perf_counter() - began_at, _children_cpu_seconds() - cpu_before
        files = len(list(Path(folder).rglob("*")))
    arrange = list if contender.keeps_order else sorted
    if done.returncode or arrange(done.stdout.splitlines()) != arrange(workload.expected):
        sys.exit(f"{contender.name} gave a wrong result (status {done.returncode}).\n{done.stderr}")
    return Measurement(seconds, cpu_seconds, files)


def table(workload: Workload, results: dict[str, list[Measurement]]) -> str:
    """Medians, in Markdown. A ratio is taken within each round, since a machine's speed drifts."""
    base_name, base = next(iter(results.items()))
    lines = [
        f"| {workload.title} | seconds | ratio to {base_name} (range) | CPU seconds | files left |",
        "| --- | --- | --- | --- | --- |",
    ]
    for name, runs in results.items():
        seconds, cpu_seconds, files = map(median, zip(*runs, strict=True))
        ratios = [run.seconds / other.seconds for run, other in zip(runs, base, strict=True)]
        ratio = f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        lines.append(f"| {name} | {seconds:.2f} | {ratio} | {cpu_seconds:.2f} | {files:.0f} |")
    return "\n".join(lines)


def _children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
