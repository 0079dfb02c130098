"""Measures a search whose every round is made from the last one's results, with `linger` or not."""

import json
import sys
import tempfile
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from benchmarks.contest import PROGRAMS

ROUNDS = 20
CALLS = 8


class Search(NamedTuple):
    """This is what one search took."""

    seconds: float  # until the executor has shut down
    round_seconds: float  # the median of those after the first
    submissions: int


def search(user: Any, on: str, linger: str, count: int = ROUNDS) -> Search:
    """Run it as a `tests.support.user.User`."""
    user.write("search.py", (PROGRAMS / "search.py").read_text())
    report = json.loads(user.run(user.python, "search.py", on, str(count), linger).stdout)
    if report["best"] != count * CALLS:
        sys.exit(f"the search gave a wrong result: {report['best']}")
    later = [end - start for start, end in pairwise(report["ends"][:-1])]
    return Search(report["ends"][-1], median(later or [0]), len(user.status()["jobs"]))


def compare(user: Any, place: str, on: str, count: int) -> Iterator[str]:
    yield f"| {count} rounds of {CALLS} calls, {place} | seconds | ratio | a round | submissions |"
    yield "| --- " * 5 + "|"
    without, with_it = (search(user, on, linger, count) for linger in ("0s", "2m"))
    for name, each in (("without `linger`", without), ('`linger="2m"`', with_it)):
        ratio = each.seconds / with_it.seconds
        figures = f"{each.seconds:.1f} | {ratio:.1f} | {each.round_seconds:.2f} s"
        yield f"| {name} | {figures} | {each.submissions} |"


def linger(count: int = ROUNDS) -> Iterator[str]:
    from tests.support.sites import local, slurm

    for place, sites in (("this machine", local), ("Slurm", slurm)):
        with tempfile.TemporaryDirectory() as home, sites.visit(Path(home)) as site:
            yield from compare(site.user, place, site.on, count)
        yield ""


def linger_on_nodes(count: int = ROUNDS) -> Iterator[str]:
    from tests.support.clusters import nodes

    with nodes.visit() as cluster:
        yield from compare(cluster.user, "five hosts", "slurm", count)
