"""Describes how a task ends, and explains the failures that come from how swath runs it."""

import errno
import re
import signal
from typing import NamedTuple, Optional

from ..formats.causes import Cause
from ..formats.spec import Spec

_ABOUT_A_LINK = rb"(?i)symbolic link|symlink|not (a directory or )?a regular file|other links?\b"


class Ending(NamedTuple):
    """An ending says how a task, or one step of it, went. It succeeded if it has no cause."""

    cause: Optional[Cause]
    exit_code: int = 0
    message: str = ""
    cpu_seconds: float = 0.0
    peak_memory_bytes: int = 0


class CannotStart(Exception):
    """The element cannot start any task. Raised within a task, it fails only that task."""


class OutputError(Exception):
    """A task's outputs are not as declared, cannot be trusted or cannot be kept."""


def why_no_start(error: Exception) -> str:
    if isinstance(error, OSError) and error.errno == errno.EAGAIN:
        return "the limit on processes is reached. Run fewer tasks at a time, or raise `ulimit -u`"
    return str(error)


def hint_for(task: Spec, exit_code: int, error_output: bytes) -> str:
    if exit_code in (128 + signal.SIGPIPE, -signal.SIGPIPE):
        return (
            "a pipe closed early, as it does into head, and under pipefail that is a failure. "
            "If it is meant, start with `set +o pipefail;`"
        )
    linked = not task.piped and any(item.path and item.length is None for item in task.inputs)
    if linked and re.search(_ABOUT_A_LINK, error_output):
        return (
            "a task's inputs are links, which some programs refuse. Read through the link, as in "
            '`gunzip < "$file" > out`, or work on a copy made with `cp -L`'
        )
    return ""
