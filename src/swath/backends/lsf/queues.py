"""This module reads the limits and the hosts of LSF's queues, from `bqueues -l`."""

import re
from typing import NamedTuple

from swath.backends import grid
from swath.model.jobs import QueueTimes


class Queue(NamedTuple):
    """A queue lets one job have this much, on these hosts."""

    times: QueueTimes = QueueTimes()
    slots: int | None = None  # on all its hosts together
    memory: int | None = None
    hosts: tuple[str, ...] = ()  # and groups of them; none stands for all


def read(listing: str) -> dict[str | None, Queue]:
    """Return the queues by name. The default one is also at None."""
    queues: dict[str | None, Queue] = {}
    for name, text in grid.sections(listing, r"QUEUE: *(\S+)"):
        defaults, _, maxima = text.rpartition("MAXIMUM LIMITS:")
        most = _run_limit(maxima)
        times = QueueTimes(_run_limit(defaults) or most, most)
        queues[name] = Queue(times, _slot_limit(maxima), _memory_limit(maxima), _hosts(text))
        if "This is the default queue" in text:
            queues[None] = queues[name]
    return queues


def host_names(text: str) -> tuple[str, ...]:
    """Return the names in a list such as `big/ node7+2`, or none if it allows all hosts."""
    names = tuple(re.split(r"[/+!]", word)[0] for word in text.split())
    return () if {"all", "others"} & set(names) else names


def _hosts(text: str) -> tuple[str, ...]:
    return host_names("".join(re.findall(r"^HOSTS: (.*)", text, re.MULTILINE)))


def _table(text: str, heading: str) -> tuple[list[str], str]:
    """Return the headings on the line that has this one, and the line of values under them."""
    match = re.search(rf"^((?: +[A-Z]+)*? *(?:{heading})\b[A-Z ]*)\n(.*)", text, re.MULTILINE)
    return (match[1].split(), match[2]) if match else ([], "")


def _run_limit(text: str) -> float | None:
    """Parse RUNLIMIT, whose value comes after that of any CPULIMIT."""
    minutes = re.findall(r"(\d+(?:\.\d*)?) min", _table(text, "RUNLIMIT")[1])
    return float(minutes[-1]) * 60 if minutes else None


def _slot_limit(text: str) -> int | None:
    """Parse the last column of its line, which has the least, the default and the most."""
    return grid.least(_table(text, "PROCLIMIT|TASKLIMIT")[1].split()[-1:])


def _memory_limit(text: str) -> int | None:
    headings, values = _table(text, "MEMLIMIT")
    sizes = re.findall(r"(\d{1,18}(?:\.\d+)?) ([KMGT])", values)
    if not headings or len(sizes) <= headings.index("MEMLIMIT"):
        return None
    size, unit = sizes[headings.index("MEMLIMIT")]
    return int(float(size) * 1024 ** " KMGT".index(unit))
