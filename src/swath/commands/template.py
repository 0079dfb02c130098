"""This module turns a command with placeholders into a script for each row of values.

    gzip -c {} > {.}.gz
    _swath1='a b.txt' _swath2='a b'; gzip -c "${_swath1}" > "${_swath2}".gz

So the shell sees a value only as a variable's content, and never parses it.
"""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from functools import lru_cache
from shlex import quote
from typing import NamedTuple

from swath.commands.quoting import Quoting, ends_in_escape, quoting_by_position, word_around
from swath.model.errors import SwathError, did_you_mean
from swath.model.units import plural
from swath.tables.columns import find_column

_BRACES = re.compile(r"\{\{([^{}]*)\}\}|\{([^{}]*)\}")
_NAME_AND_EDIT = re.compile(r"(.*?)(\.|/|//|/\.)?", re.DOTALL)
_NUMBER = re.compile(r"[-+]?[0-9]+")
_PLAIN = re.compile(r"[\w@%+=:,./-]*")
_SIMPLE_BRACES = re.compile(r"(?<!\$)\{[\w ./#%-]*\}")
_ONLY_IN_PARALLEL = re.compile(r"-?\d*=.*=", re.DOTALL)
_OF_ALL_VALUES = ("", ".", "/", "//", "/.")

# What a placeholder may stand for, besides a column.
ALL, _NUMBER_OF_TASK, _SLOT = range(2**40, 2**40 + 3)


class Spread(Enum):
    """These are the ways in which the values of a row go into a command."""

    FIXED = auto()  # all rows are equally long
    VALUES = auto()  # they are not: a placeholder of a missing column gives nothing
    WORDS = auto()  # likewise, and the word around {} is repeated for each value


def _without_extension(value: str) -> str:
    return re.sub(r"\.[^/.]*\Z", "", value)


def _folder(value: str) -> str:
    folder = os.path.dirname(value.rstrip("/") or value[:1])
    return folder.rstrip("/") or folder[:1] or "."


_EDITS: dict[str | None, Callable[[str], str]] = {
    None: str,
    ".": _without_extension,
    "/": os.path.basename,
    "//": _folder,
    "/.": lambda value: _without_extension(os.path.basename(value)),
}
_REFERENCES = {
    Quoting.BARE: '"${%s}"',
    Quoting.DOUBLE: "${%s}",
    Quoting.SINGLE: "'\"${%s}\"'",
    Quoting.ANSI: "'\"${%s}\"$'",
}


class _Placeholder(NamedTuple):
    """A placeholder is one value's place in the command."""

    column: int  # a negative one counts from the end
    edit: Callable[[str], str]
    quoting: Quoting
    written: str

    def value(self, row: Sequence[str], number: int) -> str:
        return str(number) if self.column == _NUMBER_OF_TASK else self.edit(row[self.column])


_Part = str | _Placeholder
_Repeated = list[_Part]  # it is written once for each value


class CommandTemplate:
    """A command template is parsed once, and then expanded for each task."""

    def __init__(
        self,
        text: str,
        width: int,
        columns: Sequence[str] = (),
        *,
        append: bool = True,
        is_path: bool = False,
        spread: Spread = Spread.FIXED,
    ) -> None:
        """Parse a command for rows of up to `width` values. With 0, only {#} and {%} are filled.

        With `append`, a command that names no value gets them all at its end.
        """
        self._is_path = is_path  # so no quote in it means anything
        self._width = width
        self._columns = columns
        self._spread = spread
        self._parts_for = lru_cache(8)(self._lay_out)
        self._parts = self._parse(text)
        if append and not self._uses():
            self._parts = self._parse(f"{text.rstrip()} {{}}")

    @property
    def names_a_column(self) -> bool:
        return any(not re.fullmatch(r"\{([#%]|-?\d*[./]*)\}", use.written) for use in self._uses())

    def check(self, values_of: Callable[[int], Iterable[str]]) -> None:
        """Refuse now, from each column's values, what `expand` would refuse later."""
        for use in self._parts_for(self._width) if self._spread is Spread.FIXED else self._uses():
            if isinstance(use, str) or use.column in (_NUMBER_OF_TASK, _SLOT):
                continue
            if use.quoting not in _REFERENCES:
                for value in values_of(use.column):
                    _harmless(use.edit(value), use)

    def paths(self, row: Sequence[str], number: int) -> list[str]:
        """Return the text with the values in it unquoted: for each value, if rows vary."""
        whole = self._parts[0]
        if self._spread is not Spread.FIXED and isinstance(whole, list):
            texts = [_present(whole, len(row), column) for column in range(len(row))]
        else:
            texts = [self._parts_for(len(row))]
        return [
            "".join(p if isinstance(p, str) else p.value(row, number) for p in t) for t in texts
        ]

    def expand(self, row: Sequence[str], number: int) -> tuple[str, str]:
        """Return the command as a person would write it, and the script that runs it."""
        shown, script = [], []
        assignments: list[str] = []
        for part in self._parts_for(len(row)):
            if isinstance(part, str):
                shown.append(part)
                script.append(part)
                continue
            value = part.value(row, number)
            if reference := _REFERENCES.get(part.quoting):
                name = f"_swath{len(assignments) + 1}"
                assignments.append(f"{name}={quote(value)}")
                script.append(reference % name)
                shown.append(_as_typed(value, part.quoting))
            else:
                script.append(_harmless(value, part))
                shown.append(value)
        prefix = " ".join(assignments) + "; " if assignments else ""
        return "".join(shown), prefix + "".join(script)

    def _uses(self) -> list[_Placeholder]:
        parts = (p for each in self._parts for p in (each if isinstance(each, list) else [each]))
        return [part for part in parts if isinstance(part, _Placeholder)]

    def _lay_out(self, width: int) -> list[_Part]:
        """Return the parts for a row of this many values."""
        parts: list[_Part] = []
        for part in self._parts:
            if not isinstance(part, list):
                parts += _present([part], width, 0)
                continue
            parts += _present(part, width, 0)
            for column in range(1, width):
                parts += " ", *_present(part, width, column)
        return parts

    def _parse(self, text: str) -> list[_Part | _Repeated]:
        masked = _SIMPLE_BRACES.sub(lambda match: "0" * len(match[0]), text)
        kinds = [Quoting.SINGLE] * len(text) if self._is_path else quoting_by_position(masked)
        parts: list[_Part | _Repeated] = []
        done = 0
        for start, end in self._repeated_words(text, masked, kinds):
            if start > done:
                parts += self._parse_span(text, kinds, done, start)
            parts.append(self._parse_span(text, kinds, start, done := end))
        for part in self._parse_span(text, kinds, done, len(text)):
            parts.append([part] if isinstance(part, _Placeholder) and part.column == ALL else part)
        return parts

    def _repeated_words(
        self, text: str, masked: str, kinds: list[Quoting]
    ) -> list[tuple[int, int]]:
        words: list[tuple[int, int]] = []
        for match in _BRACES.finditer(text):
            if match[2] not in _OF_ALL_VALUES or kinds[at := match.start()] is Quoting.COMMENT:
                continue
            if self._is_path and self._spread is not Spread.FIXED:
                return [(0, len(text))]
            if self._spread is not Spread.WORDS or self._width < 2 or (words and at < words[-1][1]):
                continue
            if not (word := word_around(masked, kinds, at)):
                raise SwathError(
                    f"-N and -X repeat the word around {match[0]} for each value, but it is "
                    "unclear where that word begins and ends. Put the rest of it in a variable, as "
                    "in d=$(pwd); ls $d/{}, or use -n, which repeats nothing."
                )
            words.append(word)
        return words

    def _parse_span(self, text: str, kinds: list[Quoting], done: int, end: int) -> list[_Part]:
        parts: list[_Part] = []
        for match in _BRACES.finditer(text, done, end):
            before, quoting = text[: match.start()], kinds[match.start()]
            literal = text[done : match.start()]
            escaped = ends_in_escape(before) and quoting is not Quoting.SINGLE
            after_dollar = before.endswith("$") and not ends_in_escape(before[:-1])
            filled = {"#"} if quoting is Quoting.SINGLE else {"#", "%"}
            if not self._width and filled.isdisjoint(match.groups()):
                continue
            if match[1] is not None:
                parts += literal, f"{{{match[1]}}}"
            elif quoting is Quoting.COMMENT or (after_dollar and match[2]):
                continue
            else:
                if not (use := self._placeholder(match[2], quoting)):
                    continue
                # A $ or \ just before it must not act on what replaces the placeholder.
                if escaped:
                    literal += "\\"
                elif after_dollar and quoting in (Quoting.BARE, Quoting.DOUBLE, Quoting.ARITHMETIC):
                    literal = literal[:-1] + "\\$"
                parts += literal, use
            done = match.end()
        return [*parts, text[done:end]]

    def _placeholder(self, inside: str, quoting: Quoting) -> _Placeholder | None:
        """Return what the text inside a pair of braces stands for: nothing, if it is literal."""
        written = f"{{{inside}}}"
        if inside == "#":
            return _Placeholder(_NUMBER_OF_TASK, str, quoting, written)
        if (column := find_column(self._columns, inside)) is not None:
            return _Placeholder(column, str, quoting, written)
        if inside == "%":
            if self._is_path or quoting is Quoting.VERBATIM:
                raise SwathError(
                    "{%} is known only once the task's shell runs, so it cannot stand in a staged "
                    "path or a quoted here-document. For literal braces write {{%}}."
                )
            return _Placeholder(_SLOT, str, quoting, written)
        parsed = _NAME_AND_EDIT.fullmatch(inside)
        assert parsed
        name, edit = parsed[1], _EDITS[parsed[2]]
        if not name:
            return _Placeholder(ALL, edit, quoting, written)
        column = find_column(self._columns, name)
        literal_hint = f"For literal braces write {{{written}}}."
        if _ONLY_IN_PARALLEL.fullmatch(inside):
            raise SwathError(
                f"the command has {written}, which is GNU parallel's and means nothing to swath. "
                + literal_hint
            )
        if column is None and re.fullmatch(r"-?[1-9][0-9]{0,8}", name):
            if abs(int(name)) > self._width:
                raise SwathError(
                    f"the command has {written}, but each task has only "
                    f"{plural(self._width, 'value')}. {literal_hint}"
                )
            column = int(name) - 1 if int(name) > 0 else int(name)
        if column is None and self._columns and re.fullmatch(r"[^\W\d][\w-]*", name):
            raise SwathError(
                f"the command has {written}, but the table has no such column. "
                f"{did_you_mean(name, self._columns)} {literal_hint}"
            )
        return None if column is None else _Placeholder(column, edit, quoting, written)


def _present(parts: Iterable[_Part], width: int, each: int) -> list[_Part]:
    """Return the parts that a row of this width has, with `{}` standing for the column `each`."""
    present: list[_Part] = []
    for part in parts:
        if isinstance(part, str) or part.column == _NUMBER_OF_TASK:
            present.append(part)
        elif part.column == _SLOT:
            present.append(_REFERENCES.get(part.quoting, "${%s}") % "SWATH_SLOT")
        elif -width <= (column := each if part.column == ALL else part.column) < width:
            present.append(part._replace(column=column % width))
    return present


def _as_typed(value: str, quoting: Quoting) -> str:
    if quoting is Quoting.BARE:
        return quote(value)
    if quoting is Quoting.DOUBLE:
        return re.sub(r'[\\"$`]', r"\\\g<0>", value)
    if quoting is Quoting.ANSI:
        return re.sub(r"[\\']", r"\\\g<0>", value)
    return value.replace("'", "'\\''")


def _harmless(value: str, use: _Placeholder) -> str:
    """Return a value for a place where no variable will do. Refuse one that bash would act on."""
    if use.quoting is Quoting.ARITHMETIC and not _NUMBER.fullmatch(value):
        raise SwathError(
            f"{use.written} stands where the shell calculates, so its value must be a whole "
            f"number, not {value!r}."
        )
    if use.quoting is Quoting.VERBATIM and not _PLAIN.fullmatch(value):
        raise SwathError(
            f"{use.written} stands in a quoted here-document, which cannot hold {value!r} safely. "
            "Take the quotes off the word after <<."
        )
    return value
