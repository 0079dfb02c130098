"""Gives the environment that passes from the caller to the tasks."""

import os


def inherited_environment() -> dict[str, str]:
    """Return this process's environment, less the LC_CTYPE that Python sets in the C locale.

    Passed on, that would change what `sort`, `grep` and `wc` do in a task (PEP 538).
    """
    environment = dict(os.environ)
    if environment.get("LC_CTYPE") == "C.UTF-8" and os.path.exists("/proc/self/environ"):
        del environment["LC_CTYPE"]
        with open("/proc/self/environ", "rb") as file:
            for variable in file.read().split(b"\0"):
                if variable.startswith(b"LC_CTYPE="):
                    environment["LC_CTYPE"] = os.fsdecode(variable.partition(b"=")[2])
    return environment
