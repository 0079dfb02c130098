"""This module reads and writes lists of indices as schedulers have them: 0,2-7,9-15:2."""

import re
from collections.abc import Iterable

from swath.model.errors import SchedulerUnclear

MOST_ELEMENTS = 10_000_000  # more than any scheduler has in an array


def expand(text: str) -> list[int]:
    indices: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"(\d+)(?:-(\d+)(?::(\d+))?)?", part)
        if not match or len(indices) + int(match[2] or 0) - int(match[1]) > MOST_ELEMENTS:
            raise ValueError(f"{text!r} is not a list of indices")
        indices += range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1))
    return indices


def in_answer(program: str, text: str) -> list[int]:
    """Expand a list in a program's answer. An unreadable one must not pass for an empty one."""
    try:
        return expand(text)
    except ValueError as error:
        raise SchedulerUnclear(f"cannot read the answer of {program}: {error}") from None


def condense(indices: Iterable[int]) -> list[str]:
    """Join indices into ranges, as in ["0", "2-7"]."""
    runs: list[list[int]] = []
    for index in sorted(indices):
        if runs and runs[-1][1] == index - 1:
            runs[-1][1] = index
        else:
            runs.append([index, index])
    return [str(first) if first == last else f"{first}-{last}" for first, last in runs]


def batches(indices: Iterable[int], most: int) -> list[list[str]]:
    """Condense indices, and cut the list so that no command gets more than `most` ranges."""
    runs = condense(indices)
    return [runs[start : start + most] for start in range(0, len(runs), most)]
