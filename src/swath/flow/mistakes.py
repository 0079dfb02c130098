"""Points a mistake at the user's own line, and leaves swath's frames out."""

import os
import reprlib
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from swath.model.errors import SwathError

_OWN_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep

LONGEST_BRIEF = 60
_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = LONGEST_BRIEF
brief = _BRIEF.repr


class Mistake(Exception):
    """Is raised for a user's mistake where its process and line are unknown. `blame` adds them."""


def line_of(path: str, number: int) -> str:
    with suppress(OSError):  # the current folder has been removed
        path = path.removeprefix(os.getcwd() + os.sep)
    return f"{path}, line {number}"


def callers_line() -> str:
    """Return the innermost line of the stack that is outside swath."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_OWN_FOLDER):
        frame = frame.f_back
    return line_of(frame.f_code.co_filename, frame.f_lineno)


def users_traceback(error: BaseException) -> str:
    """Return a traceback as Python prints it, less the frames of swath and of importlib."""
    whole = traceback.TracebackException.from_exception(error)
    parts = [whole]
    for part in parts:
        part.stack[:] = [
            frame
            for frame in part.stack
            if not frame.filename.startswith((_OWN_FOLDER, "<frozen importlib"))
        ]
        parts += filter(None, (part.__cause__, part.__context__, *(part.exceptions or ())))
    return "".join(whole.format()).rstrip()


def blame(error: BaseException, where: str) -> SwathError:
    """Return the error to end the run with. `where` has the line, and the process or operator."""
    if isinstance(error, Mistake | SwathError):
        blamed = SwathError(f"{where}: {error}")
        blamed.__suppress_context__ = True
    else:
        words = traceback.format_exception_only(error)
        blamed = SwathError(f"{where} raised {next(w for w in words if w[0] != ' ').strip()}")
        trace = error.__traceback__
        while trace and trace.tb_frame.f_code.co_filename.startswith(_OWN_FOLDER):
            trace = trace.tb_next
        blamed.__cause__ = error.with_traceback(trace)
    return blamed


@contextmanager
def blaming(where: str) -> Iterator[None]:
    """Turn a `Mistake` inside the block into the error to end the run with."""
    try:
        yield
    except Mistake as error:
        raise blame(error, where) from None
