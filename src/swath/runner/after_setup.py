"""Gives tasks what `setup` left, where the job script held it back to keep Python working.

`formats.setup` has the script's side.
"""

from __future__ import annotations

import os
from collections.abc import Mapping

from ..formats.environment import AFTER_SETUP, BEFORE_SETUP, PYTHONS_VARIABLES, SETUPS_LIMITS

_before: dict[bytes, bytes] = {}  # of the variables that `setup` changed: "=VALUE", or nothing


def restore_variables() -> list[str]:
    """Set this process's variables as `setup` left them, and name those that it had changed."""
    changed = []
    for name in PYTHONS_VARIABLES:
        before = os.environ.pop(BEFORE_SETUP + name, "")
        if (after := os.environ.pop(AFTER_SETUP + name, None)) is not None:
            changed.append(name)
            _before[name.encode()] = os.fsencode(before)
            os.environ.pop(name, None)
            if after:
                os.environ[name] = after[1:]
    return changed


def take_limits(bash: str) -> list[bytes]:
    """Return the words to put before a command, for it to have the limits that `setup` set."""
    limits = os.environ.pop(SETUPS_LIMITS, "")
    words = [bash, "-c", f'ulimit -S{limits}; exec "$@"', "bash"] if limits else []
    return list(map(os.fsencode, words))


def for_python(environment: Mapping[bytes, bytes]) -> dict[bytes, bytes] | None:
    """Return the variables for a Python that cannot start with these, if `setup` may be why."""
    if not _before.keys() - {b"PATH"}:
        return None
    safe = dict(environment)
    for name, before in _before.items():
        after = safe.pop(name, None)
        safe[AFTER_SETUP.encode() + name] = b"" if after is None else b"=" + after
        paths = [before[1:]] * bool(before)
        if after and name.endswith(b"LIBRARY_PATH"):  # which is read only when a program starts
            paths.append(after)
        if paths:
            safe[name] = b":".join(paths)
    return safe
