"""Finds the files in a task's folder that its declared outputs stand for."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence

from ...formats import globs
from ...formats.spec import OR, Item, Pattern
from ...formats.walking import folders_above, is_within
from ..endings import OutputError

_MOST_NAMES_SHOWN = 20


def match_outputs(
    folder: str, inputs: Sequence[Item], patterns: Sequence[Pattern], replaced: Collection[str] = ()
) -> list[list[str]]:
    """Return each pattern's matches. `replaced` has the inputs that the task made anew."""
    names = {item.name for item in inputs}
    return [_match(folder, pattern, names, replaced) for pattern in patterns]


def _match(folder: str, pattern: Pattern, inputs: set[str], replaced: Collection[str]) -> list[str]:
    choices = pattern.glob.split(OR)
    matches = {name for choice in choices for name in globs.find(choice, folder)}
    names = {name for name in matches if _is_usable(folder, name)}
    found = sorted(_without(inputs, folder, names))
    if replaced and not (found and pattern.most == 1):
        found = sorted(_without(inputs.difference(replaced), folder, names))
    if len(found) >= pattern.least and (pattern.most is None or len(found) <= pattern.most):
        return found
    shown = " or ".join(map(repr, choices))
    if len(found) < pattern.least:
        made = sorted(_without(inputs, folder, set(os.listdir(folder))))
        hint = " An input is never an output." * bool(names)
        hint += "".join(f" {name!r} is a link to nothing." for name in sorted(matches - names)[:1])
        raise OutputError(f"no output matches {shown}. The task made {_list(made)}.{hint}")
    raise OutputError(
        f"the output {shown} must match one file, but matches {_list(found)}. "
        f"Write [{', '.join(map(repr, choices))}] for a list."
    )


def _is_usable(folder: str, name: str) -> bool:
    """Refuse a link that dangles, or that leads back to the task's folder or above."""
    path = os.path.join(folder, name)
    if not os.path.islink(path):
        return True
    return os.path.exists(path) and not is_within(os.path.realpath(folder), os.path.realpath(path))


def _without(inputs: set[str], folder: str, names: set[str]) -> set[str]:
    """Leave out inputs. A numbered subfolder of inputs stands for what the task added to it."""
    if not inputs:
        return names
    subfolders = {os.path.dirname(name) for name in inputs}

    def own(name: str) -> Iterator[str]:
        if name in subfolders:
            members = (f"{name}/{each}" for each in os.listdir(os.path.join(folder, name)))
            yield from (each for each in members if each not in inputs)
        elif inputs.isdisjoint(folders_above(f"{name}/")):
            yield name

    return {each for name in names for each in own(name)}


def _list(names: list[str]) -> str:
    more = len(names) - _MOST_NAMES_SHOWN
    shown = ", ".join(map(repr, names[:_MOST_NAMES_SHOWN])) or "no files"
    return f"{shown} and {more} more" if more > 0 else shown
