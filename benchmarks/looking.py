"""What it costs to look at a large run: python -m benchmarks.looking [--tasks N]."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click

from swath.model.units import format_size

_WORKFLOW = """
import swath

@swath.python
def square(n: int):
    return n * n

def main(tasks: int):
    return swath.Channel(range(tasks)) | square
"""


def measure(folder: Path, *words: str) -> tuple[float, float, int]:
    """Seconds, CPU seconds and peak bytes. What it prints is left in the file `out`."""
    began_at = time.perf_counter()
    with open(folder / "out", "wb") as out:
        command = [sys.executable, "-m", "swath", *words]
        environment = {**os.environ, "TMPDIR": str(folder)}
        child = subprocess.Popen(command, cwd=folder, env=environment, stdout=out)
        _, child.returncode, usage = os.wait4(child.pid, 0)
    if child.returncode:
        sys.exit(f"swath {words[0]} failed.")
    return time.perf_counter() - began_at, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024


@click.command()
@click.option("--tasks", default=1_000_000, type=click.IntRange(1))
def main(tasks: int) -> None:
    steps = [
        ("the run", ["run", "--quiet", "squares.py", f"tasks={tasks}"], ""),
        ("status, the first time", ["status"], f"{tasks:,}"),
        ("status again", ["status"], f"{tasks:,}"),
        ("status --tasks csv", ["status", "--tasks", "csv"], f"square,{tasks - 1},done"),
        ("report", ["report", "-o", "-"], f"{tasks:,} done"),
    ]
    print(f"| {tasks:,} Python tasks | seconds | of the run's | CPU seconds | peak | output |")
    print("| --- " * 6 + "|")
    with tempfile.TemporaryDirectory(prefix="swath-benchmark-") as name:
        folder, run_seconds = Path(name), 0.0
        (folder / "squares.py").write_text(_WORKFLOW)
        for title, words, expected in steps:
            seconds, cpu, peak = measure(folder, *words)
            run_seconds = run_seconds or seconds
            with open(folder / "out") as out:
                if expected and not any(expected in line for line in out):
                    sys.exit(f"{title} gave a wrong result.")
            sizes = " | ".join(map(format_size, (peak, (folder / "out").stat().st_size)))
            share = seconds / run_seconds
            print(f"| {title} | {seconds:.2f} | {share:.2%} | {cpu:.2f} | {sizes} |", flush=True)


if __name__ == "__main__":
    main()
