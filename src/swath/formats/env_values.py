"""Checks, merges and exports the values of `env`, which may name variables: `/opt/bin:$PATH`.

A value may as well be a password or a pattern, so a dollar sign counts only where its meaning is
plain. Bash fills the variables in, since only it runs inside a container.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from shlex import quote

_OF_ONE_TASK = ("SWATH_INDEX", "SWATH_ATTEMPT")


def _references(name: str, value: str) -> list[re.Match[str]]:
    """Find where a value names a variable. A second dollar sign before one makes it text."""
    if "$" not in value and "~/" not in value:
        return []
    capitals = r"(?!ORIGIN\b)[A-Z_][A-Z0-9_]*"  # $ORIGIN is the dynamic linker's own word
    forms = [
        rf"\{{(?:{name}|{capitals})(?::?[-+](?:[^{{}}]|\{{\w+\}})*)?\}}",
        rf"{name}\b",
        rf"{capitals}(?=/)",
    ]
    pattern = (
        rf"\$?\$(?:{'|'.join(forms)})"
        rf"|(?:(?<![^:=])\$?\${capitals}(?![^:. ]))|(?<=/)\$?\${capitals}\b"
        r"|(?<=[_.-])\$?\$(?:HOME|USER|HOSTNAME)\b"
        r"|(?<![^:])~(?=/)"
    )
    return list(re.finditer(pattern, value, re.A))


def _parts(reference: re.Match[str]) -> tuple[str, str, str]:
    """Split `${NAME:-text}` and its simpler forms into the name, the operator and the text."""
    if reference[0] == "~":
        return "HOME", "", ""
    match = re.fullmatch(r"\$\{?(\w+)(:?[-+]|)(.*?)\}?", reference[0], re.S)
    return (match[1], match[2], match[3]) if match else ("", "", "")


def _replace(name: str, value: str, fill: Callable[[re.Match[str]], str]) -> str:
    for reference in reversed(_references(name, value)):
        value = value[: reference.start()] + fill(reference) + value[reference.end() :]
    return value


def is_literal(name: str, value: str) -> bool:
    """Say whether a task gets this value just as it is written."""
    return not _references(name, value)


def check_value(name: str, value: str) -> None:
    """Raise ValueError for a value that only a task's own shell could work out."""
    if is_literal(name, value) and not re.match(r"\$\([^()]*\)/", value):
        return
    for other, _, _ in map(_parts, _references(name, value)):
        if other in _OF_ONE_TASK:
            raise ValueError(
                f"the value of {name} has ${other}, which differs from task to task. "
                f"Export {name} in the command instead"
            )
    if beyond := re.search(r"\$[({]|`", _replace(name, value, lambda _: " ")):
        raise ValueError(
            f"the value of {name} has {beyond[0]}, but env fills in only variables, with names in "
            f"capitals. Export {name} in setup instead"
        )


def merge(earlier: Mapping[str, str], later: Mapping[str, str]) -> dict[str, str]:
    """Lay one `env` over another. In the later PATH, $PATH is the earlier one."""

    def over(name: str, value: str) -> str:
        def fill(reference: re.Match[str]) -> str:
            other, operator, text = _parts(reference)
            if other != name:
                return reference[0]
            return over(name, text) if "+" in operator else earlier[name]

        return _replace(name, value, fill) if name in earlier else value

    return {**earlier, **{name: over(name, value) for name, value in later.items()}}


def exports(env: Mapping[str, str]) -> str:
    """Return bash that sets these variables, each after those that it names."""
    lines, waiting = [], dict(env)

    def add(name: str) -> None:
        if (value := waiting.pop(name, None)) is not None:
            for reference in _references(name, value):
                add(_parts(reference)[0])
            lines.append(f"export {name}={_word(name, value)}")

    for name in env:
        add(name)
    return "\n".join(lines)


def _word(name: str, value: str) -> str:
    word, done = "", 0
    for reference in _references(name, value):
        before, done = value[done : reference.start()], reference.end()
        other, operator, text = _parts(reference)
        if not other:
            filled = quote(reference[0][1:])
        elif operator and (text or other != name):
            filled = f"${{{other}{operator}{_word(name, text)}}}"
        elif other != name or reference[0] == value:
            cure = f"env names it in {name}, but it is not set. Set it, or write $$ for a $ sign"
            filled = f"${{{other}:?{quote(cure)}}}"
        elif before.endswith(":"):  # an empty entry in a list of folders is the current folder
            before, filled = before[:-1], f"${{{name}:+:${name}}}"
        elif value.startswith(":", done):
            done, filled = done + 1, f"${{{name}:+${name}:}}"
        else:
            filled = f"${{{name}-}}"
        word += quote(before) + filled
    return word + quote(value[done:])
