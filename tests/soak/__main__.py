"""Soak with each of the seeds on the command line, and exit with 1 if any went wrong."""

import argparse
import shutil
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

from tests.soak.faults import KINDS, Ordeal, faults_of
from tests.soak.verdict import executions, wrong_results
from tests.support.clusters import nodes
from tests.support.waiting import until

_SECONDS_OF_FAULTS_PER_TASK = 0.008


def soak(cluster, seed, tasks, patience, folder):
    """Print what happened, and return the complaints."""
    notes = folder / "notes"  # on the machine's own disk, which no crash or stall touches
    notes.touch()
    notes.chmod(0o666)
    shutil.copy(Path(__file__).with_name("workflow.py"), cluster.user.folder)
    words = ("run", "workflow.py", f"items={tasks // 2}", f"notes={notes}")
    began, since = time.monotonic(), time.strftime("%FT%T")
    ordeal = Ordeal(cluster, (*words, "--on", "slurm", "--queue", "spare"), folder)
    status = ordeal.bear(faults_of(seed, tasks * _SECONDS_OF_FAULTS_PER_TASK), patience)
    seconds = time.monotonic() - began

    if status == 0:
        complaints = wrong_results((folder / "out").read_text(), tasks // 2)
    elif status is None:
        complaints = [f"the run had not ended after {patience} s"]
    else:
        complaints = [f"exit status {status}:\n{(folder / 'err').read_text()[-2000:]}"]
    if "Traceback" in (folder / "err").read_text():
        complaints.append("a driver printed a traceback")
    if left := left_in_queue(cluster):
        complaints.append(f"still queued: {', '.join(left)}")
    ran = executions(notes.read_text())
    if missed := tasks - (ran.total() - ran["unfinished"]):
        complaints.append(f"{missed:,} tasks never ran to their end")
    complaints += [f"no {kind} struck" for kind in KINDS if not ordeal.struck[kind]]

    history = cluster.admin("sacct", "-nPDX", "-u", "tester", "-S", since, "-o", "State")
    ends = Counter(line.split()[0] for line in history.splitlines())
    print(f"seed {seed}: {tasks:,} tasks in {seconds:.0f} s")
    print(f"  faults that struck: {listed({kind: ordeal.struck[kind] for kind in KINDS})}")
    print(f"  elements, by Slurm's accounting: {listed(ends)}")
    print(f"  tasks that ran twice or more: {ran['finished'] + ran['cut short']:,}", end="")
    print(f", of which {ran['finished']:,} had finished and {ran['cut short']:,} were cut short")
    return complaints


def listed(counts):
    return ", ".join(f"{name} {count}" for name, count in counts.items())


def left_in_queue(cluster):
    """Nothing may wait once the driver has ended. What it has cancelled may take time to go."""
    waiting = cluster.queued("%i %T %r", "pending")
    with suppress(AssertionError):
        until(lambda: not cluster.queued(), 60)
    return waiting or cluster.queued("%i %T %r")


def try_seed(seed, options):
    folder = Path(tempfile.mkdtemp(prefix=f"swath-soak-{seed}-", dir="/var/tmp"))
    folder.chmod(0o755)
    with nodes.visit() as cluster:
        complaints = soak(cluster, seed, options.tasks, options.patience, folder)
        if keep := options.keep or complaints:
            with suppress(OSError):  # a driver that has not ended may still change it
                shutil.copytree(cluster.user.folder, folder / "work", symlinks=True)
    for complaint in complaints[:10]:
        print(f"  WRONG: {complaint}")
    if not complaints:
        print("  every result is right, and nothing stays queued")
    if keep:
        print(f"  the store, the drivers' messages and the tasks' notes are in {folder}")
    else:
        shutil.rmtree(folder)
    return not complaints


def main():
    parser = argparse.ArgumentParser("python -m tests.soak", description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, default=[1])
    parser.add_argument("--tasks", type=lambda text: int(text) // 2 * 2, default=20_000)
    parser.add_argument("--patience", type=int, default=1200, help="seconds for one seed")
    parser.add_argument("--keep", action="store_true", help="keep the files of a right run too")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    try:
        right = [try_seed(seed, options) for seed in options.seeds]
    except pytest.skip.Exception as missing:
        sys.exit(f"The soak {missing}")
    sys.exit(not all(right))


if __name__ == "__main__":
    main()
