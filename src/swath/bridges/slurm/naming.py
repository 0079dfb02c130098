"""Chooses the process of each job by its name. Each has its own arrays, so they must be few."""

import re
from collections import Counter, deque

_OTHERS = "other"
_MOST_PROCESSES = 100
_MOST_NEW, _NEW_SECONDS = 4, 30.0
_LONGEST = 60
# A tag as Nextflow adds it, or a part with a digit in it, as in job_12 or a random id.
_VARYING = re.compile(
    r"_\(.*|[-_. ]*(?<![A-Za-z0-9])[0-9a-f]*\d[0-9a-f]*(?![A-Za-z0-9])|\d+$", re.S
)


class Naming:
    """Jobs whose names differ only in numbers share a process, as do those of too many names."""

    def __init__(self) -> None:
        self._counts = Counter[str]()  # of each process's tasks
        self._opened_at: deque[float] = deque(maxlen=_MOST_NEW)

    def choose(self, name: str, now: float) -> str:
        stem = "".join(filter(str.isprintable, _VARYING.sub("", name))).strip("-_. ")[:_LONGEST]
        if (stem := stem or "job") in self._counts or name.startswith("nf-"):
            return stem
        is_flood = len(self._opened_at) == _MOST_NEW and now < self._opened_at[0] + _NEW_SECONDS
        if is_flood or len(self._counts) >= _MOST_PROCESSES:
            return _OTHERS
        self._opened_at.append(now)
        return stem

    def unused(self, stem: str) -> str:
        """Return a name for a process that is one array's alone."""
        names = (f"{stem}%{n}" for n in range(1, len(self._counts) + 2))
        return next(name for name in names if name not in self._counts)

    def add(self, process: str, tasks: int) -> int:
        """Count new tasks, and return the index of the first."""
        self._counts[process] += tasks
        return self._counts[process] - tasks
