"""Finds the inputs whose link a script would copy or rename, and then perhaps write through.

`cp -r "$model" run` copies a link as a link, so what the script does in `run` would happen to the
user's own folder. Such an input is given to the task as a real copy instead.
"""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

from swath.flow.files import File, Names
from swath.flow.items import members_of
from swath.formats import globs
from swath.formats.spec import OR, Pattern

_COMMAND = re.compile(r"(?<![\w.$-])(cp|rsync|mv|ln)[ \t]+((?:\\\n|[^\n;&|)])*)")
_RESOLVING = re.compile(r"""\$\((?:realpath|readlink)(?: +-\w+)* +"?([^()"]+)"?\)""")
_KEEPS_LINKS = re.compile(r"-[a-zA-Z]*[aRrPdl][a-zA-Z]*|--(archive|recursive|no-dereference|links)")
_FOLLOWS_LINKS = re.compile(r"-[a-zA-Z]*[LH][a-zA-Z]*|--(dereference|copy-links)")
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?:\[[^]]*\])?\})")


def inputs_to_copy(
    script: str,
    arguments: Mapping[str, Any],
    names: Names,
    outputs: Sequence[Pattern],
) -> set[str]:
    """Return their names in the task's folder. A new name counts if it may be written to."""
    found: set[str] = set()
    for command, rest in _COMMAND.findall(_RESOLVING.sub(r"\1", script)):
        with suppress(ValueError):  # the quotes are not this command's own
            words = shlex.split(rest.replace("\\\n", " "), comments=True)
            flags = [word for word in words if word.startswith("-")]
            paths = [word for word in words if word not in flags and ">" not in word]
            *sources, last = paths[::-1] if "-t" in flags else paths
            if command in ("mv", "ln"):
                is_written = bool(re.search(rf">\s*[\"']?{re.escape(last)}", script))
                targets = _meanings(last, arguments, names)
                is_risky = is_written or any(_may_be_an_output(each, outputs) for each in targets)
            else:
                keeps_links = any(map(_KEEPS_LINKS.fullmatch, flags))
                is_risky = keeps_links and not any(map(_FOLLOWS_LINKS.fullmatch, flags))
            for source in sources if is_risky else ():
                for meaning in _meanings(source, arguments, names):
                    found.update(name for name in names.values() if _means(meaning, name))
    return found


def _meanings(word: str, arguments: Mapping[str, Any], names: Names) -> Iterator[str]:
    """Yield the word with the task's arguments filled in, and `*` for any other variable."""
    if not (match := _VARIABLE.search(word)):
        yield word
        return
    for each in members_of(arguments.get(match[1] or match[2], "*")):
        text = names.get(each, "*") if isinstance(each, File) else str(each)
        for rest in _meanings(word[match.end() :], arguments, names):
            yield word[: match.start()] + text + rest


def _means(word: str, name: str) -> bool:
    """Say whether a word means an input's link itself. With a last slash it does not."""
    word = re.sub(r"^(\.\.?/|\*/)+", "", word)  # as a link's target is spelt
    return word == name or fnmatchcase(name, word)


def _may_be_an_output(target: str, outputs: Sequence[Pattern]) -> bool:
    name = os.path.normpath(target)
    choices = (choice for pattern in outputs for choice in pattern.glob.split(OR))
    return any(
        fnmatchcase(choice, name)
        or name.startswith(f"{choice}/")
        or globs.reaches(choice, name, is_folder=True)
        for choice in choices
    )
