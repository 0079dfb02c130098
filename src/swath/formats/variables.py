"""Writes the bash that gives a job its caller's variables."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from shlex import quote

from .environment import GPU_VARIABLES

# Bash sets these itself, and refuses an assignment to most of them.
_BASH_VARIABLES = r"_|BASH(OPTS|PID|_VERSI\w+)?|E?UID|PPID|SHELLOPTS|SHLVL|(OLD)?PWD|HOSTNAME"
# These name something that is on one host, or is one job's. So a job's own value wins.
_HOSTS_VARIABLES = {
    *("KRB5CCNAME", "KRBTKFILE", "X509_USER_PROXY", "BEARER_TOKEN_FILE"),
    *("XDG_RUNTIME_DIR", "XDG_SESSION_ID", "DBUS_SESSION_BUS_ADDRESS", *GPU_VARIABLES),
}


def variable_lines(environment: Mapping[str, str | None], own_variables: str = "") -> Iterator[str]:
    """Export variables and functions, or unset those that are None. Pass over the job's own."""
    for name, value in environment.items():
        if function := re.fullmatch(r"BASH_FUNC_([\w:.-]+)(%%|\(\))", name):
            define = f"eval {quote(f'{function[1]} {value}')} && export -f {function[1]}"
            yield f"unset -f -- {function[1]}" if value is None else define
        elif not re.fullmatch(rf"(?!(?:{_BASH_VARIABLES}|{own_variables})\Z)(?!\d)\w+", name, re.A):
            continue
        elif value is not None:
            unless_set = f'[ "${{{name}+set}}" ] || ' * (name in _HOSTS_VARIABLES)
            yield f"{unless_set}export {name}={quote(value)}"
        elif name not in _HOSTS_VARIABLES:
            yield f"unset {name}"
