"""Times `swath chunk` beside GNU parallel on one large file: `python -m benchmarks.chunk`."""

import filecmp
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import click
import psutil

from benchmarks.workloads import CORES

_COMMAND = "tr a-z A-Z"
_CONTENDERS = {
    "parallel --pipepart -k": f"exec parallel --pipepart -k --block 100M -a in {_COMMAND} >out",
    "swath chunk": f"exec {sys.executable} -m swath chunk --size 100M -i in -o out '{_COMMAND}'",
}


def measure(command: str, folder: Path) -> tuple[float, int]:
    """Return the seconds, and the peak memory of the process itself, without its children."""
    peak, began_at = 0, time.perf_counter()
    with psutil.Popen(command, shell=True, cwd=folder, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
    seconds = time.perf_counter() - began_at
    if process.returncode or not filecmp.cmp(folder / "out", folder / "expected", shallow=False):
        sys.exit(f"this gave a wrong result: {command}")
    subprocess.run("rm -rf out .swath; sync", shell=True, cwd=folder, check=True)
    return seconds, peak


@click.command()
@click.option("--megabytes", default=2048, type=click.IntRange(1), help="The input's size.")
@click.option("--rounds", default=3, type=click.IntRange(1), help="Runs of each contender.")
def main(megabytes: int, rounds: int) -> None:
    print(f"{megabytes:,} MB, {CORES} cores, load {os.getloadavg()[0]:.1f} at the start\n")
    with tempfile.TemporaryDirectory() as folder:
        make = f"base64 /dev/urandom | head -c {megabytes}M >in; {_COMMAND} <in >expected; sync"
        subprocess.run(make, shell=True, cwd=folder, check=True)
        runs = [[measure(c, Path(folder)) for c in _CONTENDERS.values()] for _ in range(rounds)]
    print("| | seconds | ratio | its own peak memory, MB |\n| --- | --- | --- | --- |")
    for n, name in enumerate(_CONTENDERS):
        seconds, ratio = median(r[n][0] for r in runs), median(r[n][0] / r[0][0] for r in runs)
        print(f"| {name} | {seconds:.1f} | {ratio:.2f} | {max(r[n][1] for r in runs) >> 20} |")


if __name__ == "__main__":
    main()
