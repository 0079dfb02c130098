"""This module reads values from the command line, files, a pipe, a table or a count."""

import codecs
import math
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise, product
from typing import BinaryIO, NamedTuple

from swath.commands.quoting import continues
from swath.commands.template import Spread
from swath.model.errors import SwathError, explaining
from swath.model.slips import placeholder_in_shell
from swath.model.units import MIB, format_size, parse_count
from swath.tables.opening import HEAD_BYTES, format_of, name_of, open_input, pieces_of

SEPARATORS = (":::", ":::+", "::::", "::::+")
LONGEST_VALUE_BYTES = MIB
LARGEST_LIST_BYTES = 1024 * MIB
MOST_REPEATED_VALUES = 5_000_000
MOST_TASKS = 1_000_000_000
_READ_BYTES = 64 * 1024

Row = tuple[str, ...]


class Values(NamedTuple):
    """The values of a command are rows, one for each task."""

    rows: Callable[[], Iterable[Row]]
    width: int
    length: int | None  # None for a pipe, which may have to be awaited and can be read only once
    known: Callable[[int], Iterable[str]] = lambda column: ()  # values that can be checked early
    columns: Sequence[str] = ()
    spread: Spread = Spread.FIXED


class _Column(NamedTuple):
    """A column holds the values of one source."""

    values: Callable[[], Iterable[str]]
    length: int | None  # None for a pipe


def split_words(words: Sequence[str]) -> tuple[str, list[str]]:
    """Return the command, and the words from the first ::: on."""
    cut = next((n for n, word in enumerate(words) if word in SEPARATORS), len(words))
    return " ".join(words[:cut]).strip(), list(words[cut:])


def choose_values(
    command: str, sources: list[str], table: str | None, count: str | None, null: bool
) -> Values:
    """Return the values of `map` or `submit`, from the one place that the flags name."""
    given = {"--table": table is not None, "--count": count is not None, ":::": bool(sources)}
    chosen = [name for name, is_given in given.items() if is_given]
    if len(chosen) > 1:
        raise SwathError(f"values can come from {' or from '.join(chosen)}, but only from one.")
    if chosen and not sources and null:
        raise SwathError(f"-0 is for lists of values, and has no use with {chosen[0]}.")
    if count is not None:
        if not command:
            raise SwathError("--count needs a command, such as: swath map --count 10 'simulate {}'")
        with explaining("--count"):
            return from_count(parse_count(count, least=0, most=MOST_TASKS))
    if table is not None:
        if not command:
            raise SwathError(
                "--table needs a command, such as: swath map --table t.csv 'wc {file}'"
            )
        return from_table(table)
    if not sources and os.isatty(0):
        raise SwathError(
            "there are no values. Give them after :::, with --table or --count, or through a pipe. "
            "Options go before the command."
        )
    listed = from_words(sources or ["::::", "-"], null)
    return listed if command else as_commands(listed)


def from_count(count: int) -> Values:
    return Values(lambda: zip(map(str, range(count))), 1, count)


def from_rows(rows: Sequence[Row], width: int, columns: Sequence[str] = ()) -> Values:
    return Values(lambda: rows, width, len(rows), lambda n: (row[n] for row in rows), columns)


def from_table(path: str) -> Values:
    from swath.tables.reading import read_table

    names, rows = read_table(path)
    columns = [os.fsdecode(name.encode()) for name in names]  # as a command line has them
    return from_rows(rows, len(columns), columns)


def from_words(words: Sequence[str], null: bool) -> Values:
    """Read sources as GNU parallel does: in every combination, but + pairs with the one before."""
    groups: list[list[_Column]] = []
    starts = [n for n, word in enumerate(words) if word in SEPARATORS]
    sources = [(words[a], words[a + 1 : b]) for a, b in pairwise([*starts, len(words)])]
    if sum(items.count("-") for separator, items in sources if separator.startswith("::::")) > 1:
        raise SwathError("standard input can be read only once, so give - only once after ::::.")
    for separator, items in sources:
        of_files = separator.startswith("::::")
        if of_files and not items:
            raise SwathError(f"{separator} needs a file after it, or - for standard input.")
        columns = [_file(path, null) for path in items] if of_files else [_listed(items)]
        for column in columns:
            if separator.endswith("+") and groups:
                groups[-1].append(column)
            else:
                groups.append([column])
    return _combine(groups)


def as_commands(values: Values) -> Values:
    """Take values as a shell takes a script's lines: less comments and blanks, and joined at \\."""

    def commands() -> Iterator[Row]:
        begun = ""
        for row in values.rows():
            command = begun + " ".join(row)
            if command.lstrip()[:1] in "#" and not re.search(r"(?m)^\s*[^#\s]", command):
                continue
            if command[-1] == "\\" and values.width == 1 and continues(command):
                begun = f"{command}\n"
                continue
            if "{" in command:
                refuse_unfilled(command)
            yield (command,) if begun else row
            begun = ""
        if begun:
            yield (begun,)

    return values._replace(rows=commands, length=values.length and sum(1 for _ in commands()))


def refuse_unfilled(command: str) -> None:
    """Refuse a placeholder in a command that is given no values. A lone {} may well be JSON."""
    if found := placeholder_in_shell(re.sub(r"(?<![\w./])\{\}(?![\w./])", "", command)):
        raise SwathError(
            f"{command!r} has {found}, but is given no values to fill it. The task's number from 0 "
            "is $SWATH_INDEX. For literal braces, put them in single quotes."
        )


def _combine(groups: list[list[_Column]]) -> Values:
    lengths = [
        min((column.length for column in group if column.length is not None), default=1)
        for group in groups
    ]
    total = math.prod(lengths)
    if total > MOST_TASKS:
        raise SwathError(
            f"these values make {total:,} combinations, and a run takes at most {MOST_TASKS:,}. "
            "To pair lists instead of combining them, use :::+."
        )
    _refuse_long_repeats(lengths[1:])

    def paired(group: list[_Column]) -> Iterator[Row]:
        return zip(*(column.values() for column in group), strict=False)

    def combinations() -> Iterator[Row]:
        # The first source streams. The others are needed again and again, so they are read whole.
        others = [list(islice(paired(group), MOST_REPEATED_VALUES + 1)) for group in groups[1:]]
        _refuse_long_repeats(map(len, others))
        for first in paired(groups[0]):
            for rest in product(*others):
                yield (*first, *chain(*rest))

    def known(n: int) -> Iterable[str]:
        return columns[n].values() if columns[n].length else ()

    columns = list(chain(*groups))
    rows = combinations if groups[1:] else lambda: paired(groups[0])
    count = None if any(column.length is None for column in columns) else total
    return Values(rows, len(columns), count, known)


def _refuse_long_repeats(lengths: Iterable[int]) -> None:
    if max(lengths, default=0) > MOST_REPEATED_VALUES:
        raise SwathError(
            f"only the first source can have over {MOST_REPEATED_VALUES:,} values. "
            "Put the longest one first."
        )


def _listed(values: Sequence[str]) -> _Column:
    return _Column(lambda: values, len(values))


def _file(path: str, null: bool) -> _Column:
    name = name_of(path)
    if path != "-" and os.path.isdir(path):
        raise SwathError(f"{name} is a folder. :::: takes files of values, and ::: takes values.")
    file = open_input(path)
    status = os.fstat(file.fileno())
    if not stat.S_ISREG(status.st_mode):
        arriving = map(os.fsdecode, chain.from_iterable(_batches(file, name, null)))
        return _Column(lambda: arriving, None)
    if status.st_size > LARGEST_LIST_BYTES:
        raise SwathError(
            f"{name} is over {format_size(LARGEST_LIST_BYTES)}, which is the most that a file of "
            "values can be. Send it through a pipe, which has no limit."
        )
    # Kept as it is now, because a task may change the file, or add to it.
    with file:
        values = [b"\0".join(batch) for batch in _batches(file, name, null) if batch]
    count = sum(joined.count(b"\0") + 1 for joined in values)
    return _Column(lambda: (v for joined in values for v in os.fsdecode(joined).split("\0")), count)


def _batches(file: BinaryIO, name: str, null: bool) -> Iterator[list[bytes]]:
    """Yield the values in each piece of input, as soon as it arrives."""
    unfinished, seen = b"", 0
    for data in chain(pieces_of(file, name, _READ_BYTES), [b""]):
        if not seen:
            _refuse_other_formats((unfinished + data)[:HEAD_BYTES], name)
        *values, unfinished = (unfinished + data).split(b"\0" if null else b"\n")
        is_only_a_mark = unfinished == codecs.BOM_UTF8 and not (seen or null)
        if not data and unfinished and not is_only_a_mark:
            values.append(unfinished)
        if b"\0" in data and not null:
            raise SwathError(
                f"{name} has NUL bytes, which no value can hold. If they separate the values, "
                "add -0. If the file is UTF-16, save it again as UTF-8."
            )
        if max(map(len, [unfinished, *values[:1]])) > LONGEST_VALUE_BYTES:
            raise SwathError(
                f"{name}, value {seen + 1:,}: a value can have at most "
                f"{format_size(LONGEST_VALUE_BYTES)}. Pass the name of a file instead."
            )
        if not null:
            values = [value.removesuffix(b"\r") for value in values]
            if not (data or seen) and values and b"\r" in values[0]:
                raise SwathError(f"the lines of {name} end in CR alone. Save it with LF or CRLF.")
            if values and not seen:
                values[0] = values[0].removeprefix(codecs.BOM_UTF8)
        seen += len(values)
        yield values


def _refuse_other_formats(head: bytes, name: str) -> None:
    kind, command = format_of(head) or ("", "")
    if kind and "UTF-16" not in kind:  # with -0, short values look like that
        cure = f"Pipe it through `{command}`." if command else "For a workbook, use --table."
        raise SwathError(f"{name} is {kind}, and not a list of values. {cure}")
