"""This module turns a fault of this machine, such as a full disk, into a `SwathError`.

Such a fault can strike at any line, so every front door passes through `explaining_faults`.
This module also travels to login nodes: see `transport.ssh.agent`.
"""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from swath.model.errors import SwathError

# Neither Python nor obstore, which panics, has a class for it.
_NO_THREAD = ("can't start new thread", "OS can't spawn worker thread")
_FREE_SPACE = "Free some space there."
_CURES: dict[int | None, str] = {
    errno.EAGAIN: (
        "End some of your processes, raise their limit (ulimit -u), "
        "or run fewer tasks here with -j."
    ),
    errno.EMFILE: "Raise their limit (ulimit -n).",
    errno.EFBIG: "Raise the limit on a file's size (ulimit -f).",
    errno.ENOMEM: "Free some memory, or raise its limit (ulimit -v).",
    errno.ENOSPC: _FREE_SPACE,
    errno.EDQUOT: _FREE_SPACE,
}


def describe_fault(error: BaseException, said: str = "") -> str | None:
    """Give the cause and the cure, or None if the error is no fault of the machine.

    Its file is named, unless what is `said` before ends with that.
    """
    if str(error).startswith(_NO_THREAD):
        return f"there is no room for another thread. {_CURES[errno.EAGAIN]}"
    if isinstance(error, MemoryError):
        return f"there is no memory left. {_CURES[errno.ENOMEM]}"
    if not isinstance(error, OSError) or isinstance(error, BrokenPipeError):
        return None
    if isinstance(error, TimeoutError) and not error.errno:  # `Run.wait` gives up with one
        return None
    if isinstance(error, FileNotFoundError) and _folder_is_gone():
        return "the current folder no longer exists. Change to another."
    names_file = error.filename and not said.endswith(f" {error.filename}")
    place = f"{error.filename}: " if names_file else ""
    return f"{place}{str(error.strerror or error).rstrip('.')}. {cure_for(error)}".rstrip()


def cure_for(error: OSError) -> str:
    """Give the cure for a shortage, or nothing for any other error."""
    return _CURES.get(error.errno, "")


@contextmanager
def explaining_faults(failure: str = "cannot go on") -> Iterator[None]:
    """Raise a `SwathError` that starts with `failure` in place of a fault. It decorates, too."""
    try:
        yield
    except BaseException as error:
        if words := describe_fault(error, failure):
            raise SwathError(f"{failure}: {words}") from None
        raise


def _folder_is_gone() -> bool:
    try:
        os.getcwd()
    except FileNotFoundError:
        return True
    return False
