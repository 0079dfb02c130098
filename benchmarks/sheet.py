"""Measures the check of a sheet's rows, which comes before a workflow's first submission.

    python -m benchmarks.sheet 1000000

Its time is given as a ratio to a bare loop that looks at each row's file in the same run.
"""

import os
import resource
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import swath

_FILES = 10_000  # more than the check looks for at a time, so that each row costs it a look


@swath.shell(output={"bam": "{sample}.bam"})
def align(sample: str) -> str:
    return "true"


@swath.shell
def count(bam: swath.File, reads: swath.File) -> str:
    return "true"


def _peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main(rows: int) -> None:
    for n in range(_FILES):
        Path(f"{n}.fq").touch()
    with open("sheet.csv", "w") as sheet:
        sheet.write("sample,reads\n")
        sheet.writelines(f"s{n},{n % _FILES}.fq\n" for n in range(rows - 1))
        sheet.write("last,absent.fq\n")
    began = time.perf_counter()
    for n in range(rows):
        os.stat(os.path.abspath(f"{n % _FILES}.fq"))
    floor = time.perf_counter() - began
    channel = swath.Channel.from_table("sheet.csv") | align | count
    before, began = _peak_mb(), time.perf_counter()
    try:
        swath.run(channel)
    except swath.SwathError as error:
        if f"row {rows} (last)" not in str(error):
            raise
    else:
        sys.exit("the missing file was not found")
    seconds = time.perf_counter() - began
    print(
        f"{rows:,} rows: {seconds:.1f} s, {seconds / floor:.1f} times the bare loop. "
        f"Peak memory grew by {_peak_mb() - before:.0f} MB."
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        main(int(sys.argv[1]))
