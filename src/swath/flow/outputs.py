"""Reads what a process declares as its output, and gives a task's files and text that shape."""

import glob
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

from msgspec import Struct

from swath.flow.files import Content, File, file_of
from swath.flow.items import ABSENT, find_field
from swath.flow.mistakes import Mistake, brief
from swath.formats import globs
from swath.formats.spec import OR, Item, Pattern
from swath.model.errors import did_you_mean, explaining

_FIELD = re.compile(r"\{\{|\}\}|\{(?P<name>[^\W\d]\w*)(?:\.(?P<part>\w+))?(?::(?P<form>[^{}]*))?\}")


class Text(Enum):
    """Is the type of `STDOUT`. Keys hash its name and module, so both must stay."""

    STDOUT = "STDOUT"

    def __repr__(self) -> str:
        return f"swath.{self.name}"


STDOUT = Text.STDOUT
"""As an output, this gives what the task wrote to its standard output, as text."""


@dataclass(frozen=True)
class Optional:
    """Is what `optional` returns. Keys hash its name, field and module, so all must stay."""

    output: str | list[str]


def optional(output: str | list[str]) -> Optional:
    """Declare as an output a file that a task need not make. The output is then `None`."""
    return Optional(output)


class _Slot(Struct, frozen=True):
    """Describes one declared output: a file, a list of files, or standard output."""

    globs: tuple[list[str], ...]  # each as its alternatives; none for standard output
    many: bool = False
    optional: bool = False


class DeclaredOutputs:
    """Checks a process's `output`, and makes each task's patterns and its output from that."""

    def __init__(self, declared: object) -> None:
        self._named = isinstance(declared, Mapping)
        self._slots: dict[str, _Slot] = {}
        if isinstance(declared, Mapping):
            self._slots = {str(name): _slot(each) for name, each in declared.items()}
        elif declared is not None:
            self._slots = {"": _slot(declared)}
        # Those that it adds to an item, or None if it takes the item's place.
        self.fields = list(self._slots) if self._named or declared is None else None
        self.are_declared = bool(self._slots)
        self.has_files = any(slot.globs for slot in self._slots.values())
        self.has_text = any(not slot.globs for slot in self._slots.values())

    def patterns(self, fields: Mapping[str, Any]) -> list[Pattern]:
        def filled(choice: str) -> str:
            return _inside_folder(expand(choice, fields, "output", lambda _, t: glob.escape(t)))

        return [
            Pattern(OR.join(map(filled, each)), 0 if slot.optional else 1, None if slot.many else 1)
            for slot in self._slots.values()
            for each in slot.globs
        ]

    def assemble(self, matches: list[list[Item]], files: Mapping[str, Content], text: str) -> Any:
        """Return a task's output. `matches` has each pattern's items; `files` their contents."""
        remaining, values = iter(matches), dict[str, Any]()
        for name, slot in self._slots.items():
            paths = sorted({item.name for _ in slot.globs for item in next(remaining)})
            found = [file_of(files[path]) for path in paths]
            if found:
                values[name] = found if slot.many else found[0]
            else:
                values[name] = None if slot.globs else text
        return values if self._named else values[""]


def plain_names(patterns: Sequence[Pattern]) -> set[str]:
    """Return the names at the top of a task's folder that the task is sure to write to."""
    tops = (each.partition("/")[0] for pattern in patterns for each in pattern.glob.split(OR))
    escaped = r"\[([*?\[])\]"
    return {re.sub(escaped, r"\1", t) for t in tops if not glob.has_magic(re.sub(escaped, "", t))}


def expand(
    template: str, fields: Mapping[str, Any], setting: str, guard: Callable[[str, str], str]
) -> str:
    """Fill in `{field}`, `{file.stem}` and `{n:03}`. `guard` sees each field's name and text."""

    def fill(match: re.Match[str]) -> str:
        name = match["name"]
        if not name:
            return match[0][0]
        value = find_field(fields, name)
        if value is ABSENT:
            raise Mistake(
                f"{setting} has {match[0]}, which is neither an argument nor a field of the item. "
                + did_you_mean(name, map(str, fields))
            )
        try:
            value = getattr(value, match["part"]) if match["part"] else value
            if isinstance(value, list | tuple | dict):
                raise TypeError(f"{brief(value)} is not one value")
            text = format(value.name if isinstance(value, File) else value, match["form"] or "")
        except (AttributeError, TypeError, ValueError) as error:
            raise Mistake(f"cannot fill {match[0]} in {setting}: {error}.") from None
        return guard(name, text)

    return _FIELD.sub(fill, template) if "{" in template else template


def _slot(declared: object, optional: bool = False) -> _Slot:
    if declared is STDOUT and not optional:
        return _Slot(())
    if isinstance(declared, Optional):
        return _slot(declared.output, optional=True)
    many = isinstance(declared, list)
    given: list[Any] = declared if isinstance(declared, list) else [declared]
    if not given or not all(isinstance(each, str | os.PathLike) for each in given):
        raise Mistake(
            f'output cannot be {brief(declared)}. Give a name or glob, a list such as ["*.txt"], '
            "swath.optional(...), swath.STDOUT, or a dict of those."
        )
    return _Slot(tuple(_choices(os.fspath(each)) for each in given), many, optional)


def _choices(pattern: str) -> list[str]:
    with explaining(f"cannot use the output {pattern!r}", raised=Mistake):
        choices = globs.alternatives(pattern, rf"{_FIELD.pattern}|{globs.CHARACTER_CLASS}")
    return list(map(_inside_folder, choices))


def _inside_folder(pattern: str) -> str:
    normal = os.path.normpath(pattern)
    if os.path.isabs(normal) or normal == "." or ".." in pattern.split("/") or "\0" in pattern:
        raise Mistake(
            f"the output {pattern!r} is not inside the task's folder. "
            "Write it there, and copy it out with publish."
        )
    return normal
