"""Measures the disk that the example's pipeline takes on Slurm, and what a rerun would do."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from benchmarks.contest import environment_with
from benchmarks.workloads import SWATH
from swath.model.units import format_size

_EXAMPLE = Path(__file__).parents[1] / "examples" / "alignment"
_PAIRS = 30_000
_RUN = [*SWATH, "run", "--on=slurm", _EXAMPLE / "pipeline.py"]
_VALUES = ["samples=../data/samples.csv", "genome=../data/genome.fa"]
_KEEP = "[process.align]\ntemporary = false\n[process.call]\ntemporary = false\n"
_COPY = 'publish_mode = "copy"\n'
_WAYS = {"neither": _COPY + _KEEP, "`link`": _KEEP, "`temporary`": _COPY, "both": ""}


def alignment(samples: int = 24) -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="swath-benchmark-") as name:
        data = Path(name, "data")
        make_data = [sys.executable, _EXAMPLE / "make_data.py", data, str(samples), str(_PAIRS)]
        subprocess.run(make_data, check=True)
        yield f"| {samples} samples, with | store at its peak | at the end | with the results |"
        yield "| --- " * 4 + "|"
        for number, (way, settings) in enumerate(_WAYS.items()):
            (folder := Path(name, str(number))).mkdir()
            (folder / "swath.toml").write_text(settings)
            sizes = _peak_of_a_run(folder), _size(folder / ".swath"), _size(folder)
            yield f"| {way} | {' | '.join(map(format_size, sizes))} |"
        yield ""
        yield _swath(folder).stderr.strip()
        (data / "s02_1.fq").touch()
        for process in json.loads(_swath(folder, "--dry-run", "--json").stdout)["processes"]:
            yield "{name}: reuse {reuse}, run {run} {reasons}".format_map(process)


def _swath(folder: Path, *flags: str) -> subprocess.CompletedProcess[str]:
    command, environment = [*_RUN, *flags, *_VALUES], environment_with(folder.parent)
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, check=True
    )


def _peak_of_a_run(folder: Path) -> int:
    environment, peak = environment_with(folder.parent), 0
    with subprocess.Popen([*_RUN, "--quiet", *_VALUES], cwd=folder, env=environment) as driver:
        while driver.poll() is None:
            peak = max(peak, _size(folder / ".swath"))
            time.sleep(0.1)
    if driver.returncode:
        sys.exit("the pipeline failed.")
    return peak


def _size(folder: Path) -> int:
    """Return the bytes below a folder. A file with two names counts once."""
    sizes = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                status = os.lstat(os.path.join(parent, name))
                sizes[status.st_ino] = status.st_size
    return sum(sizes.values())
