"""Measures a store with and without `temporary`: `python -m benchmarks.disk`."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import click

from benchmarks.workloads import SWATH

_FILE_BYTES = 1024 * 1024
_PIPELINE = f"""
import swath

@swath.shell(output={{"bam": "bam"}})
def align(sample, seconds):
    return "sleep $seconds; head -c {_FILE_BYTES} /dev/zero > bam"

@swath.shell(output={{"ordered": "ordered"}})
def sort(bam, seconds):
    return 'sleep $seconds; cp "$bam" ordered'

@swath.shell(output={{"size": swath.STDOUT}})
def call(ordered, seconds):
    return 'sleep $seconds; wc -c < "$ordered"'

def main(samples: int, seconds: float):
    items = swath.Channel([dict(sample=n, seconds=seconds) for n in range(samples)])
    return (items | align | sort | call).map(lambda item: item["size"]).view()
"""
_TEMPORARY = "[process.align]\ntemporary = true\n[process.sort]\ntemporary = true\n"


def stored_files(folder: Path) -> int:
    with suppress(FileNotFoundError):  # a folder went meanwhile
        return sum(1 for _ in folder.glob(".swath/files/*/*/*"))
    return 0


def measure(settings: str, samples: int, words: list[str]) -> str:
    with tempfile.TemporaryDirectory(prefix="swath-benchmark-") as name:
        folder = Path(name)
        (folder / "pipeline.py").write_text(_PIPELINE)
        (folder / "swath.toml").write_text(settings)
        command = [*SWATH, "run", "pipeline.py", f"samples={samples}", *words]
        peak, began_at = 0, time.perf_counter()
        with (folder / "out").open("w") as out:
            driver = subprocess.Popen(command, cwd=folder, stdout=out, stderr=subprocess.DEVNULL)
        while driver.poll() is None:
            peak = max(peak, stored_files(folder))
            time.sleep(0.1)
        seconds = time.perf_counter() - began_at
        if (folder / "out").read_text().split() != [str(_FILE_BYTES)] * samples:
            sys.exit("the pipeline gave a wrong result.")
        status = json.loads(subprocess.check_output([*SWATH, "status", "--json"], cwd=folder))
        return f"{peak} | {stored_files(folder)} | {seconds:.0f} | {len(status['jobs'])}"


@click.command()
@click.option("--on", default="slurm", help="Where the tasks run.")
@click.option("--samples", default=200, type=click.IntRange(1))
@click.option("--seconds", default=2.0, help="How long each task sleeps.")
@click.argument("flags", nargs=-1)
def main(on: str, samples: int, seconds: float, flags: tuple[str, ...]) -> None:
    print(f"{samples} samples on {on}, load {os.getloadavg()[0]:.1f} at the start\n")
    print("| | most files stored | at the end | seconds | submissions |\n" + "| --- " * 5 + "|")
    for name, settings in {"kept": "", "`temporary`": _TEMPORARY}.items():
        row = measure(settings, samples, [f"seconds={seconds}", "--on", on, *flags])
        print(f"| {name} | {row} |", flush=True)


if __name__ == "__main__":
    main()
