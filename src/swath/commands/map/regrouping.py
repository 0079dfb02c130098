"""This module changes which values a task gets: it splits them into columns, or joins rows."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice

from swath.commands.map.values import MOST_TASKS, Row, Values
from swath.commands.template import ALL, Spread
from swath.model.errors import SwathError

MOST_IN_A_BATCH = 4096  # rows, unless the user gives a number
LARGEST_BATCH = 64 * 1024  # characters, which leaves a program room for a prefix on each value


def in_columns(values: Values, separator: str) -> Values:
    """Split each value where a regular expression matches, and strip the spaces from each part."""
    try:
        if "[:" in separator:
            raise re.error("a class such as [:space:] is not known, but \\s and \\d are")
        pattern = re.compile(separator)
    except re.error as error:
        raise SwathError(
            f"--colsep {separator!r} is no regular expression: {error.msg}. "
            "Put a backslash before a character that stands for itself."
        ) from None
    if pattern.match(""):
        raise SwathError(
            f"--colsep {separator!r} is a regular expression that matches between all characters. "
            "Put a backslash before a character that stands for itself, as in '\\|'."
        )

    def rows() -> Iterator[Row]:
        for row in values.rows():
            cells = chain.from_iterable(map(pattern.split, row))
            yield tuple(cell.strip(" \t\r\n\f\v") for cell in cells if cell is not None)

    return _varying(values, rows, 0, Spread.VALUES)


def in_batches(values: Values, count: int, spread: Spread) -> Values:
    """Give each task `count` rows. With 0, there is a task for each row, which gets no value."""

    def rows() -> Iterator[Row]:
        source = iter(values.rows())
        while batch := list(islice(source, count or 1)):
            yield _joined(batch[:count])

    return _varying(values, rows, count * values.width, spread)


def in_full_batches(values: Values, sharers: int) -> Values:
    """Give each task as many rows as fit a command line, and deal the last among `sharers`."""

    def rows() -> Iterator[Row]:
        batch: list[Row] = []
        size = 0
        for row in values.rows():
            more = sum(map(len, row)) + len(row)
            if batch and (size + more > LARGEST_BATCH or len(batch) == MOST_IN_A_BATCH):
                yield _joined(batch)
                batch, size = [], 0
            batch.append(row)
            size += more
        step = math.ceil(len(batch) / sharers) or 1
        yield from (_joined(batch[start : start + step]) for start in range(0, len(batch), step))

    return _varying(values, rows, MOST_IN_A_BATCH * values.width, Spread.WORDS)


def _joined(rows: Iterable[Row]) -> Row:
    return tuple(chain.from_iterable(rows))


def _varying(
    before: Values, rows: Callable[[], Iterable[Row]], width: int, spread: Spread
) -> Values:
    """Describe rows that differ in length. Without a `width`, that is the longest one's."""
    if before.length is None:
        return Values(rows, width or MOST_TASKS, None, spread=spread)
    length = longest = 0
    for row in rows():
        length, longest = length + 1, max(longest, len(row))

    def known(column: int) -> Iterable[str]:
        if column == ALL:
            return chain.from_iterable(rows())
        return (row[column] for row in rows() if -len(row) <= column < len(row))

    return Values(rows, width or longest or MOST_TASKS, length, known, spread=spread)
