"""Writes the bash that runs the commands of `setup`, in a job script and in `swath debug`."""

from collections.abc import Sequence
from shlex import quote

from .environment import AFTER_SETUP, BEFORE_SETUP, PYTHONS_VARIABLES, SETUPS_LIMITS

_NAMES = " ".join(PYTHONS_VARIABLES)
_VALUE = "${!swath_n+=${!swath_n}}"  # "=VALUE", or nothing if it is not set
# Nobody can raise a hard limit again, so those that could break the runner are set as soft ones.
_ULIMIT = (
    'ulimit() { [[ " $*" =~ \\ -S?[dfntuv]|^\\ [0-9] ]] && builtin ulimit -S "$@" 2>&- '
    '&& swath_soft=1 || builtin ulimit "$@"; }'
)


def setup_lines(commands: Sequence[str], on_failure: str) -> list[str]:
    """Return bash that runs the commands, and `on_failure` with $swath_status if one fails.

    A sourced file or a function counts only by its own status, as it does when a person types it.
    """
    trap = f"swath_status=$?; ((${{#BASH_SOURCE[@]}} > swath_depth)) || {on_failure}"
    return [
        "swath_depth=${#BASH_SOURCE[@]}",
        f"trap {quote(trap)} ERR",
        *(f"eval {quote(command)}" for command in commands),
    ]


def guarded(lines: Sequence[str], python_starts: str) -> list[str]:
    """Return bash that runs these lines of setup, and then undoes what would break Python.

    `python_starts` is bash that succeeds if it does. The runner redoes the changes for its tasks.
    """
    before, after = f"{BEFORE_SETUP}$swath_n", f"{AFTER_SETUP}$swath_n"
    return [
        f'for swath_n in {_NAMES}; do export "{before}={_VALUE}"; done',
        _ULIMIT,
        *lines,
        "trap - ERR; set +eu; unset -f ulimit; swath_c=()",
        '[ -z "$swath_soft" ] || for swath_n in d f n t u v; do',
        f'export {SETUPS_LIMITS}+=" -$swath_n $(ulimit -S$swath_n)"; ulimit -S$swath_n hard; done',
        f"for swath_n in {_NAMES}; do swath_b={before} swath_a={_VALUE}",
        '[ "${!swath_b}" = "$swath_a" ] && continue',
        f'export "{after}=$swath_a"; swath_c+=($swath_n); done',
        f'[ -z "$swath_c" ] || ({python_starts}) &>/dev/null ||',
        f'for swath_n in "${{swath_c[@]}}"; do swath_b={before}; unset $swath_n',
        '[ -z "${!swath_b}" ] || export "$swath_n${!swath_b}"; done',
    ]
