"""Expands paths as people type them in settings."""

from __future__ import annotations

import os
import re
from collections.abc import Callable

_VARIABLE = r"(?a)\$(?:(\$)|([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\}|(\{[^{}]*\}?|\())"


def expand_path(text: str, protect: Callable[[str], str] = str) -> str:
    """Fill in `~`, `$NAME` and `${NAME}` from this process's environment. `$$` is a dollar sign.

    `protect` is applied to all that is filled in. A variable that is unset or empty raises
    ValueError, since `$DISK/work` would otherwise be another place.
    """

    def fill(match: re.Match[str]) -> str:
        if match[4]:
            raise ValueError(
                f"{text!r} has {match[0]}, but a path can hold only $NAME or ${{NAME}}. "
                "Write $$ for a dollar sign"
            )
        name = match[2] or match[3]
        if name and not os.environ.get(name):
            raise ValueError(
                f"{text!r} has the variable {name}, which is not set. "
                "Set it, or write $$ for a dollar sign"
            )
        return protect(os.environ[name]) if name else "$"

    if not text.startswith("~"):
        return re.sub(_VARIABLE, fill, text)
    user, slash, rest = text.partition("/")
    if (home := os.path.expanduser(user)) == user:
        raise ValueError(f"{text!r} starts at the home of an unknown user. Write ./{text} instead")
    return protect(home) + slash + re.sub(_VARIABLE, fill, rest)
