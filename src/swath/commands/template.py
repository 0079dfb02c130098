"""This module turns a command with placeholders into a script for each row of values.

    gzip -c {} > {.}.gz
    _swath1='a b.txt' _swath2='a b'; gzip -c "${_swath1}" > "${_swath2}".gz

So the shell sees a value only as a variable's content, and never parses it.
"""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from shlex import quote
from typing import NamedTuple

from swath.commands.quoting import Quoting, ends_in_escape, quoting_by_position
from swath.model.errors import SwathError, did_you_mean
from swath.model.units import plural
from swath.tables.columns import find_column

_BRACES = re.compile(r"\{\{([^{}]*)\}\}|\{([^{}]*)\}")
_NAME_AND_EDIT = re.compile(r"(.*?)(\.|/|//|/\.)?", re.DOTALL)
_NUMBER = re.compile(r"[-+]?[0-9]+")
_PLAIN = re.compile(r"[\w@%+=:,./-]*")
_SIMPLE_BRACES = re.compile(r"(?<!\$)\{[\w ./#-]*\}")
_ONLY_IN_PARALLEL = re.compile(r"%|-?\d*=.*=", re.DOTALL)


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

    column: int | None  # None is the task's number
    edit: Callable[[str], str]
    quoting: Quoting
    written: str

    def value(self, row: Sequence[str], number: int) -> str:
        return str(number) if self.column is None else self.edit(row[self.column])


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
    ) -> None:
        """Parse a command for rows of `width` values. With a width of 0, only {#} is filled.

        With `append`, a command that names no value gets them all at its end.
        """
        self._is_path = is_path  # so no quote in it means anything
        self._width = width
        self._columns = columns
        self._parts = self._parse(text)
        if append and not self._uses():
            self._parts = self._parse(f"{text.rstrip()} {{}}")

    @property
    def names_a_column(self) -> bool:
        return any(not re.fullmatch(r"\{(#|-?\d*[./]*)\}", use.written) for use in self._uses())

    def check(self, values_of: Callable[[int], Iterable[str]]) -> None:
        """Refuse now, from each column's values, what `expand` would refuse later."""
        for use in self._uses():
            if use.quoting not in _REFERENCES and use.column is not None:
                for value in values_of(use.column):
                    _harmless(use.edit(value), use)

    def fill(self, row: Sequence[str], number: int) -> str:
        """Return the text with the values in it unquoted, as a path needs."""
        return "".join(p if isinstance(p, str) else p.value(row, number) for p in self._parts)

    def expand(self, row: Sequence[str], number: int) -> tuple[str, str]:
        """Return the command as a person would write it, and the script that runs it."""
        shown, script = [], []
        assignments: list[str] = []
        for part in self._parts:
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
        return [part for part in self._parts if isinstance(part, _Placeholder)]

    def _parse(self, text: str) -> list[str | _Placeholder]:
        kinds = quoting_by_position(_SIMPLE_BRACES.sub(lambda match: "0" * len(match[0]), text))
        parts: list[str | _Placeholder] = []
        done = 0
        for match in _BRACES.finditer(text):
            before, quoting = text[: match.start()], kinds[match.start()]
            if self._is_path:
                quoting = Quoting.SINGLE
            literal = text[done : match.start()]
            escaped = ends_in_escape(before) and quoting is not Quoting.SINGLE
            after_dollar = before.endswith("$") and not ends_in_escape(before[:-1])
            if not self._width and "#" not in match.groups():
                continue
            if match[1] is not None:
                parts += literal, f"{{{match[1]}}}"
            elif quoting is Quoting.COMMENT or (after_dollar and match[2]):
                continue
            else:
                if not (uses := self._placeholders(match[2], quoting)):
                    continue
                # A $ or \ just before it must not act on what replaces the placeholder.
                if escaped:
                    literal += "\\"
                elif after_dollar and quoting in (Quoting.BARE, Quoting.DOUBLE, Quoting.ARITHMETIC):
                    literal = literal[:-1] + "\\$"
                parts += literal, uses[0]
                for use in uses[1:]:
                    parts += " ", use
            done = match.end()
        return [*parts, text[done:]]

    def _placeholders(self, inside: str, quoting: Quoting) -> list[_Placeholder]:
        """Return what the text inside a pair of braces stands for: nothing, if it is literal."""
        written = f"{{{inside}}}"
        if inside == "#":
            return [_Placeholder(None, str, quoting, written)]
        if (column := find_column(self._columns, inside)) is not None:
            return [_Placeholder(column, str, quoting, written)]
        parsed = _NAME_AND_EDIT.fullmatch(inside)
        assert parsed
        name, edit = parsed[1], _EDITS[parsed[2]]
        if not name:
            return [_Placeholder(column, edit, quoting, written) for column in range(self._width)]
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
            column = int(name) - 1 if int(name) > 0 else self._width + int(name)
        if column is None and self._columns and re.fullmatch(r"[^\W\d][\w-]*", name):
            raise SwathError(
                f"the command has {written}, but the table has no such column. "
                f"{did_you_mean(name, self._columns)} {literal_hint}"
            )
        return [] if column is None else [_Placeholder(column, edit, quoting, written)]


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
