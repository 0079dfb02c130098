"""Checks a shell task's script, and writes the variables and the guard that go ahead of it."""

import re
import zlib
from collections.abc import Mapping
from datetime import date, time
from enum import Enum
from numbers import Number
from shlex import join, quote
from typing import Any
from uuid import UUID

from swath.flow.calls import SCALARS
from swath.flow.files import File, Names, content_of, file_of, map_files
from swath.flow.mistakes import Mistake, brief
from swath.flow.workers.snapshot import EDITED, IS_DEBUG_TASK

# What bash does not expand, and then a bare variable.
_UNEXPANDED = r"\\.|'[^']*'|(?<!\S)\#[^\n]*"
_PIECES = re.compile(rf'{_UNEXPANDED}|(?P<live>"(?:\\.|[^"\\])*"|\$\{{?\w+[\[]?)', re.DOTALL)
_BARE = re.compile(r"\\.|\$(?P<plain>\w+)|\$\{(?P<braced>\w+)(?![\w\[])", re.DOTALL)
_REVERSED_BITS = bytes(int(f"{n:08b}"[::-1], 2) for n in range(256))
# Bash ignores or refuses a value for these, or soon gives them another.
_SET_BY_BASH = {
    *("_", "UID", "EUID", "PPID", "GROUPS", "RANDOM", "SRANDOM", "SECONDS", "LINENO", "HISTCMD"),
    *("EPOCHSECONDS", "EPOCHREALTIME", "BASHPID", "BASHOPTS", "SHELLOPTS", "FUNCNAME", "DIRSTACK"),
    *("PIPESTATUS", "OLDPWD", "OPTIND", "BASH_VERSINFO", "BASH_COMMAND", "BASH_SUBSHELL"),
    *("BASH_SOURCE", "BASH_LINENO", "BASH_ARGC", "BASH_ARGV", "BASH_ARGV0", "BASH_REMATCH"),
    *("BASH_ALIASES", "BASH_CMDS", "BASH_MONOSECONDS", "BASH_XTRACEFD", "BASH_COMPAT"),
}
# A value for these changes how the whole script runs.
_OBEYED_BY_BASH = {
    *("PATH", "IFS", "HOME", "PWD", "CDPATH", "GLOBIGNORE", "GLOBSORT", "EXECIGNORE", "BASH_ENV"),
    *("POSIXLY_CORRECT", "FUNCNEST", "TMOUT"),
}
BASH_NAMES = frozenset(_SET_BY_BASH | _OBEYED_BY_BASH)


def assignments(arguments: Mapping[str, Any], names: Names, *, strict: bool) -> str:
    """Return the arguments as bash variables, with no newline, so that line numbers hold.

    Unless `strict`, an argument that bash cannot hold is left out.
    """
    line = ""
    for name, value in arguments.items():
        try:
            if name.isascii() and name.isidentifier() and name not in BASH_NAMES:
                line += f"{_assignment(name, value, names)}; "
        except ValueError as error:
            if strict:
                raise Mistake(f"{name} cannot be a shell variable: {error}.") from None
    return line


def refuse_bash_names(script: str, arguments: Mapping[str, Any], *, is_check: bool) -> None:
    """Refuse a script that relies on an argument with the name of one of bash's variables."""
    if BASH_NAMES.isdisjoint(arguments):
        return
    for name in sorted(BASH_NAMES.intersection(arguments)):
        is_obeyed = name in _OBEYED_BY_BASH
        if (is_obeyed and not is_check) or re.search(rf"(?:\$\{{?[#!]?|\(\(.*\b){name}\b", script):
            other = name.lower() if name != "_" else "value"
            cure = f" To set {name} itself, use env." if is_obeyed else ""
            raise Mistake(
                f"the argument {name} has the name of one of bash's own variables. "
                f"Give it another, such as {other}.{cure}"
            )


def sorted_dicts(script: str, arguments: Mapping[str, Any]) -> dict[str, dict[Any, Any]]:
    """Return the dicts that are out of order, sorted, where the script cannot see their order."""
    found = {}
    for name, value in arguments.items():
        if type(value) is dict and SCALARS.issuperset(map(type, value.values())):
            words = list(map(str, value))
            is_plain = set(map(type, value)) in ({str}, {int})
            if is_plain and words != sorted(words) and not re.search(_whole(name), script):
                found[name] = {key: value[key] for key in sorted(value, key=str)}
    return found


def _whole(name: str) -> str:
    """Return a pattern for any mention of a dict but that of one entry."""
    return rf"\b{re.escape(name)}\[[@*]|\b(?:declare|typeset|local|eval|source)\b|\$\{{!"


def refuse_bare_lists(script: str, arguments: Mapping[str, Any]) -> None:
    """Refuse `$name` for a list, of which bash would quietly give the first member."""
    lists = {name for name, value in arguments.items() if isinstance(value, list | tuple | dict)}
    for piece in _PIECES.finditer(script) if lists else ():
        for use in _BARE.finditer(piece["live"] or ""):
            name = use["plain"] or use["braced"]
            if name in lists and not re.search(rf"\b(for {name} in\b|{name}=)", script):
                raise Mistake(
                    f"{name} is a list, of which ${name} gives only the first. "
                    f'Write "${{{name}[@]}}".'
                )


def as_staged(value: Any, names: Names) -> Any:
    """Return the value with files that an f-string shows by their names in the task's folder."""
    return map_files(value, lambda file: file_of(content_of(file), as_word(file, names)))


def _assignment(name: str, value: Any, names: Names) -> str:
    if type(value) is int:
        return f"{name}={value}"
    if isinstance(value, list | tuple):
        return f"{name}=({join(as_word(each, names) for each in value)})"
    if isinstance(value, dict):
        pairs = (
            f"[{quote(as_word(k, names))}]={quote(as_word(v, names))}" for k, v in value.items()
        )
        return f"declare -A {name}=({' '.join(pairs)})"
    return f"{name}={quote(as_word(value, names))}"


def as_word(value: Any, names: Names) -> str:
    if value is None or isinstance(value, bool):
        return "1" if value else ""
    if isinstance(value, File):
        return "./" * names[value].startswith("-") + names[value]
    if isinstance(value, Enum):
        return as_word(value.value, names)
    if isinstance(value, list | tuple | dict):
        raise ValueError("bash has no lists inside lists. Flatten it with map")
    if not isinstance(value, str | Number | date | time | UUID):
        raise ValueError(f"{brief(value)} is not text, a number, a file or a list of those")
    if "\0" in str(value):
        raise ValueError("it has a NUL character")
    return str(value)


def edit_guard(checksums: Mapping[str, str]) -> str:
    """Return the start of a line of bash that fails if a file no longer has its `cksum`.

    A file that the node does not have is passed over.
    """
    known = join(word for path, each in checksums.items() for word in ("-e", f"{each} {path}"))
    return (
        f"[[ ${{{IS_DEBUG_TASK}-}} ]] || "
        f"! swath_edited=$({{ command -p cksum {join(checksums)} || :; }} 2>/dev/null | "
        f"command -p grep -vxF {known} 2>/dev/null) || "
        f'{{ echo "/${{swath_edited#*/}} {EDITED}" >&2; exit 1; }}; '
    )


def cksum(data: bytes) -> str:
    """Return what POSIX cksum prints, whose CRC is zlib's with the bits in the other order."""
    length = len(data).to_bytes((len(data).bit_length() + 7) // 8, "little")
    crc = zlib.crc32((data + length).translate(_REVERSED_BITS), 0xFFFFFFFF)
    return f"{int(f'{crc:032b}'[::-1], 2)} {len(data)}"
