"""Reads from a script what its `( ... ) &` groups do, since a subshell does not say which it runs.

Each answer holds for all the groups, and only if nothing else is put in the background.
"""

from __future__ import annotations

import re
from collections.abc import Callable

_GROUP = re.compile(r"(?<![$<>])\(((?:[^()]|\((?:[^()]|\([^()]*\))*\))*)\)[ \t]*&(?!&)")
_OTHER_WAYS = re.compile(r"(?<![&>|<])&(?![&>])|[<>]\(|\b(coproc|source|eval)\b|(^|\s)\. ")
_PROGRAM = re.compile(r"(?:^|[;|({]|&&|\b(?:do|then|else)\s)\s*(?!do\s)([^\s;|(){}]+)", re.M)
_TARGET = re.compile(r">>?(?![&>]) *([^\s;]+)")
_WATCHING = {
    *("for", "done", "sleep", "kill", "seq", "echo", "date", "du", "df", "free", "ps", "ls"),
    *("uptime", "nvidia-smi"),
}


def only_watches(script: str, names_output: Callable[[str], bool]) -> bool:
    """Say whether each is a monitor or a watchdog."""
    text = "\n".join(_groups(script))
    targets = " ".join(_TARGET.findall(text))
    may_write = "$" in targets or names_output(targets)
    return bool(text) and not may_write and _WATCHING.issuperset(_PROGRAM.findall(text))


def always_writes(script: str, names_output: Callable[[str], bool]) -> bool:
    """Say whether each redirects to an output."""
    groups = _groups(script)
    return bool(groups) and all(names_output(" ".join(_TARGET.findall(each))) for each in groups)


def _groups(script: str) -> list[str]:
    return [] if _OTHER_WAYS.search(_GROUP.sub("", script)) else _GROUP.findall(script)
