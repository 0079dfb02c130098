"""Matches the globs of inputs and outputs: `*`, `?`, `[ab]`, `**`, `{a,b}` and `{1..9}`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from glob import has_magic

from .walking import Walk, Way, entries

MOST_ALTERNATIVES = 10_000
CHARACTER_CLASS = r"\[[^]/]+\]"
_RANGE = r"\{([0-9]{1,9})\.\.([0-9]{1,9})\}"


def alternatives(pattern: str, literal: str = CHARACTER_CLASS) -> list[str]:
    """Return the patterns that a pattern's braces stand for. Too many raise ValueError.

    What the expression `literal` matches is passed on as it is.
    """
    tokens = re.compile(rf"{literal}|{_RANGE}|.", re.DOTALL)
    # For each open brace: what came before it, and its choices so far.
    opened: list[tuple[list[str], list[list[str]]]] = []
    texts, at = [""], 0
    while match := tokens.match(pattern, at):
        token = "}" if opened and pattern[at] == "}" else match[0]
        at += len(token)
        if token == "{":
            opened.append((texts, []))
            texts = [""]
        elif token == "," and opened:
            opened[-1][1].append(texts)
            texts = [""]
        elif token == "}" and opened:
            before, choices = opened.pop()
            inner = [text for choice in (*choices, texts) for text in choice]
            texts = _each_with_each(before, inner if choices else [f"{{{t}}}" for t in inner])
        else:
            texts = _each_with_each(texts, _numbers(token) or [token])
    for before, choices in reversed(opened):  # never closed, so they are plain text
        for choice in reversed(choices):
            texts = _each_with_each([f"{text}," for text in choice], texts)
        texts = _each_with_each([f"{text}{{" for text in before], texts)
    return list(dict.fromkeys(texts))


def find(pattern: str, folder: str = "", walk: Walk | None = None) -> set[str]:
    """Return the paths that match a pattern without braces, relative to `folder` as it is.

    From a `**` on, no wildcard passes through a link that leads back to a folder above it.
    """
    start = "/" if pattern.startswith("/") else ""
    parts = [part for part in pattern.split("/") if part]
    found = set(_find(walk or Walk(), folder, start, parts)) - {""}
    if pattern.endswith("/"):
        return {path for path in found if os.path.isdir(os.path.join(folder, path))}
    return found


def reaches(pattern: str, name: str, *, is_folder: bool) -> bool:
    """Say whether a match could be the path `name`, or lie in it."""
    parts, places = pattern.split("/"), {0}  # how many parts may be used up so far
    for step in name.split("/"):
        for at, part in enumerate(parts):
            if at in places and part == "**":
                places.add(at + 1)
        fitting = [at for at in places if at < len(parts) and fits(step, parts[at])]
        places = {at + (parts[at] != "**") for at in fitting}
    return any(is_folder or set(parts[at:]) <= {"**"} for at in places)


def fits(name: str, part: str) -> bool:
    """Say whether one name matches one part of a pattern. A hidden one needs its dot."""
    return fnmatchcase(name, part) and (part.startswith(".") or not name.startswith("."))


def _find(walk: Walk, root: str, start: str, parts: Sequence[str]) -> Iterator[str]:
    unvisited: list[tuple[str, Way, int]] = [(start, (), 0)]  # the way begins at the first **
    for path, way, at in unvisited:
        here = os.path.join(root, path) or "."
        if at == len(parts):
            if os.path.lexists(here):
                yield path
            continue
        part = parts[at]
        if not has_magic(part):
            way = way and (*way, os.path.realpath(os.path.join(here, part)))
            unvisited.append((os.path.join(path, part), way, at + 1))
            continue
        if part == "**":
            if not os.path.isdir(here):
                continue
            way = way or (os.path.realpath(here),)
            unvisited.append((path, way, at + 1))
        for entry in (entry for entry in _listing(here) if fits(entry.name, part)):
            member = os.path.join(path, entry.name)
            if not _is_folder(entry):
                yield from [member] * (at + 1 == len(parts))
            elif (inner := way and walk.enter(way, entry)) is not None:
                unvisited.append((member, inner, at + (part != "**")))


def _listing(folder: str) -> list[os.DirEntry[str]]:
    try:
        return entries(folder)
    except (FileNotFoundError, NotADirectoryError, PermissionError):  # as in a shell
        return []


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir()


def _numbers(token: str) -> list[str]:
    if not (match := re.fullmatch(_RANGE, token)):
        return []
    width = max(map(len, match.groups())) if re.search(r"\b0\d", token) else 0
    first, last = sorted(map(int, match.groups()))
    return [f"{n:0{width}}" for n in range(first, min(last, first + MOST_ALTERNATIVES) + 1)]


def _each_with_each(fronts: list[str], backs: list[str]) -> list[str]:
    if len(fronts) * len(backs) > MOST_ALTERNATIVES:
        raise ValueError(f"its braces stand for over {MOST_ALTERNATIVES:,} patterns. Use a *")
    return [front + back for front in fronts for back in backs]
