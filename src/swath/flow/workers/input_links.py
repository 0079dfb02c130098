"""Keeps a Python task from writing to an input under another name. Workers import this.

An input is a link, and stays one when the task renames it or links to it. `link_copies` does for
scripts what this does for calls.
"""

import errno
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Any

from swath.formats.walking import is_within

_folder = ""
_originals: dict[str, str] = {}  # of the running task's inputs, by name


def guard_inputs(names: Iterable[str]) -> None:
    """Guard these inputs in the current folder, in place of the last task's."""
    global _folder
    _originals.clear()
    for name in names:
        with suppress(OSError):  # it is no link
            _originals[name] = os.readlink(name)
    if _originals:
        _folder = os.getcwd()
        _watch_opens()


@cache
def _watch_opens() -> None:
    sys.addaudithook(_refuse_other_names)


def _refuse_other_names(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or not arguments[2] & (os.O_WRONLY | os.O_RDWR):
        return
    if isinstance(arguments[0], int) or not _originals:
        return
    path = os.path.abspath(os.fsdecode(arguments[0]))
    if not is_within(path, _folder) or is_within(real := os.path.realpath(path), _folder):
        return
    for name, original in _originals.items():
        if is_within(real, os.path.realpath(original)) and not is_within(path, f"{_folder}/{name}"):
            words = f"it is a link to the input {name}. Copy that, and write to the copy"
            raise PermissionError(errno.EACCES, words, os.path.relpath(path, _folder))
