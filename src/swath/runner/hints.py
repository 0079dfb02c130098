"""Explains the failures of a shell task that come from how swath runs it."""

from __future__ import annotations

import re
import signal

from ..formats.spec import Spec

_ABOUT_A_LINK = rb"(?i)symbolic link|symlink|not (a directory or )?a regular file|other links?\b"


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
