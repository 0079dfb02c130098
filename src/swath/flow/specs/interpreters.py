"""Runs a script that starts with `#!` under that interpreter, with its arguments as variables."""

import os
import re
from collections.abc import Mapping
from shlex import join, quote
from typing import Any

from msgspec import json

from swath.flow.files import Names
from swath.flow.mistakes import Mistake
from swath.flow.specs.scripts import BASH_NAMES, as_word

_FILE = "./.swath-script"  # hidden, so that no output's glob matches it
_MOST_BYTES = 100_000  # Linux allows a variable 128 KiB
_TEXT = re.compile(r"""(["'])([^"'\n]{1,1000})\1""")


def interpreter_of(script: str) -> list[str]:
    """Return the words of its `#!` line, or none if it is for the shell, which has arrays."""
    if not script.lstrip().startswith("#!"):
        return []
    if not (words := script.lstrip().partition("\n")[0][2:].split()):
        raise Mistake("its script starts with #! and no program. Name one, as in #!/usr/bin/perl.")
    programs = (os.path.basename(word) for word in words if not word.startswith("-"))
    return [] if next((p for p in programs if p != "env"), "") in ("bash", "sh") else words


def launcher(
    interpreter: list[str], script: str, arguments: Mapping[str, Any], names: Names
) -> str:
    """Return bash that exports the arguments, saves the script, and becomes its interpreter."""
    exports = ""
    for name, value in arguments.items():
        try:
            if name.isascii() and name.isidentifier() and name not in BASH_NAMES:
                exports += f"export {name}={quote(_text(value, names))}; "
        except ValueError as error:
            if re.search(rf"\b{name}\b", script):
                raise Mistake(f"{name} cannot be a variable of the environment: {error}.") from None
    end = "swath_end"
    while end in script:
        end += "_"
    start = f"exec {join(interpreter)} {_FILE}"
    return f"{exports}command -p cat > {_FILE} <<'{end}'\n{script}\n{end}\n{start}"


def texts_in(script: str) -> list[str]:
    """Return what stands in quotes, which is where any language names a file."""
    return [match[2] for match in _TEXT.finditer(script)]


def _text(value: Any, names: Names) -> str:
    if isinstance(value, dict):  # sorted, since the order is no part of the key
        words = {as_word(key, names): as_word(each, names) for key, each in value.items()}
        text = json.encode(words, order="sorted").decode()
    elif isinstance(value, list | tuple):
        lines = [as_word(each, names) for each in value]
        if any("\n" in line for line in lines):
            raise ValueError("a list has a line for each member, and one of them has a newline")
        text = "\n".join(lines)
    else:
        text = as_word(value, names)
    if len(os.fsencode(text)) > _MOST_BYTES:
        raise ValueError(f"it has over {_MOST_BYTES:,} bytes. Put it into the script's own text")
    return text
