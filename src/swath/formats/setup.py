"""Writes the bash that runs the commands of `setup`, in a job script and in `swath debug`."""

from collections.abc import Sequence
from shlex import quote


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
