"""Where values come from: the command line, files, a pipe, a table or a count."""

import codecs
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, product
from typing import NamedTuple

from swath.model.errors import SwathError

SEPARATORS = (":::", ":::+", "::::", "::::+")
LONGEST_VALUE_BYTES = 1024 * 1024
MOST_TASKS = 1_000_000_000
_READ_BYTES = 64 * 1024

Row = tuple[str, ...]


class Values(NamedTuple):
    rows: Callable[[], Iterable[Row]]
    width: int
    columns: Sequence[str] = ()
    streaming: bool = False  # reading may have to wait, and can be done only once


class _Column(NamedTuple):
    values: Callable[[], Iterable[str]]
    length: int | None  # None for a pipe


def split_words(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """The command, and everything from the first ::: on."""
    cut = next((n for n, word in enumerate(words) if word in SEPARATORS), len(words))
    return list(words[:cut]), list(words[cut:])


def from_count(count: int) -> Values:
    return Values(lambda: zip(map(str, range(count))), 1)


def from_table(path: str) -> Values:
    from swath.tables.reading import read_table

    table = read_table(path)
    return Values(lambda: table.rows, len(table.columns), table.columns)


def from_words(words: Sequence[str], null: bool) -> Values:
    """Sources as GNU parallel takes them: every combination, except that + pairs with the last."""
    groups: list[list[_Column]] = []
    starts = [n for n, word in enumerate(words) if word in SEPARATORS]
    if (
        sum(words[a].startswith("::::") * words[a:b].count("-") for a, b in _spans(starts, words))
        > 1
    ):
        raise SwathError("standard input can be read only once, so give - only once after ::::.")
    for start, end in _spans(starts, words):
        separator, items = words[start], words[start + 1 : end]
        if separator.startswith("::::") and not items:
            raise SwathError(f"{separator} needs a file after it, or - for standard input.")
        columns = (
            [_file(path, null) for path in items]
            if separator.startswith("::::")
            else [_listed(items)]
        )
        for column in columns:
            if separator.endswith("+") and groups:
                groups[-1].append(column)
            else:
                groups.append([column])
    return _combine(groups)


def _spans(starts: list[int], words: Sequence[str]) -> Iterator[tuple[int, int]]:
    return zip(starts, [*starts[1:], len(words)], strict=True)


def _combine(groups: list[list[_Column]]) -> Values:
    total = 1
    for group in groups:
        total *= min((column.length for column in group if column.length is not None), default=1)
    if total > MOST_TASKS:
        raise SwathError(
            f"these values make {total:,} combinations, and a run takes at most {MOST_TASKS:,}. "
            "To pair lists instead of combining them, use :::+."
        )

    def paired(group: list[_Column]) -> Iterator[Row]:
        return zip(*(column.values() for column in group), strict=False)

    def combinations() -> Iterator[Row]:
        # The first source streams. The others are needed again and again, so they are read whole.
        others = [list(paired(group)) for group in groups[1:]]
        for first in paired(groups[0]):
            for rest in product(*others):
                yield (*first, *chain(*rest))

    columns = list(chain(*groups))
    rows = combinations if groups[1:] else lambda: paired(groups[0])
    return Values(rows, len(columns), streaming=any(column.length is None for column in columns))


def _listed(values: Sequence[str]) -> _Column:
    return _Column(lambda: values, len(values))


def _file(path: str, null: bool) -> _Column:
    name = "standard input" if path == "-" else path
    try:
        descriptor = 0 if path == "-" else os.open(path, os.O_RDONLY)
        regular = stat.S_ISREG(os.fstat(descriptor).st_mode)
    except OSError as error:
        raise SwathError(f"cannot read {name}: {error.strerror}.") from None
    if not regular:
        return _Column(lambda: _lines(descriptor, name, null), None)
    # Kept as it is now, because a task may change the file, or add to it.
    values = [b"\0".join(batch) for batch in _batches(descriptor, name, null) if batch]
    if descriptor:
        os.close(descriptor)
    count = sum(joined.count(b"\0") + 1 for joined in values)
    return _Column(lambda: (v for joined in values for v in os.fsdecode(joined).split("\0")), count)


def _lines(descriptor: int, name: str, null: bool) -> Iterator[str]:
    return map(os.fsdecode, chain.from_iterable(_batches(descriptor, name, null)))


def _batches(descriptor: int, name: str, null: bool) -> Iterator[list[bytes]]:
    """The values in each piece of input, as soon as it arrives."""
    unfinished, seen = b"", 0
    while True:
        try:
            data = os.read(descriptor, _READ_BYTES)
        except OSError as error:
            raise SwathError(f"cannot read {name}: {error.strerror}.") from None
        *values, unfinished = (unfinished + data).split(b"\0" if null else b"\n")
        if not data and unfinished:
            values.append(unfinished)
        if b"\0" in data and not null:
            raise SwathError(
                f"{name} has NUL bytes, which no value can hold. If they separate the values, "
                "add -0. If the file is UTF-16, save it again as UTF-8."
            )
        if max(map(len, [unfinished, *values[:1]])) > LONGEST_VALUE_BYTES:
            raise SwathError(f"{name}, value {seen + 1:,}: a value can have at most 1 MB.")
        if not null:
            values = [value.removesuffix(b"\r") for value in values]
            if values and not seen:
                values[0] = values[0].removeprefix(codecs.BOM_UTF8)
        seen += len(values)
        yield values
        if not data:
            return
