"""This module has the wording and layout that every view shares."""

import re
import signal
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from swath.formats.causes import Cause
from swath.model.tasks import Result

_CONTROLS = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_LEAST_ON_ONE_HOST = 3
_CAUSES = {
    Cause.MEMORY: "ran out of memory",
    Cause.TIME: "ran out of time",
    Cause.OUTPUT: "did not give its output",
    Cause.CHECK: "failed its check",
    Cause.LOST: "was lost",
    Cause.START: "could not start",
    Cause.CANCELLED: "was cancelled",
}


def one_line(text: str, most: int = 300) -> str:
    """Escape and shorten a user's text, so it cannot move the cursor or pass for a line of ours."""
    escaped = _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
    return escaped if len(escaped) <= most else f"{escaped[: most - 3]}..."


def table(rows: Sequence[Sequence[str]], left: int = 1) -> list[str]:
    """Line up the rows: the first `left` columns to the left, and the others to the right."""
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        gaps = [" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
        cells = [cell + gaps[n] if n < left else gaps[n] + cell for n, cell in enumerate(row)]
        lines.append("  ".join(cells).rstrip())
    return lines


def _width(text: str) -> int:
    spacing = (each for each in text if not unicodedata.combining(each))
    return sum(1 + (unicodedata.east_asian_width(each) in "WF") for each in spacing)


def task_name(process: str, index: int) -> str:
    return f"{one_line(process)}[{index}]"


def where_failures_lie(failed_on: Counter[str], hosts: int) -> list[str]:
    """Return a line if nearly all failures are on one host, though the run had several."""
    total = failed_on.total()
    return [
        f"{f'All {total:,}' if count == total else f'{count:,} of the {total:,}'} failures were "
        f"on {one_line(host)}, one of {hosts:,} hosts. It may be at fault."
        for host, count in failed_on.most_common(1)
        if host and hosts > 1 and count >= _LEAST_ON_ONE_HOST and 4 * count >= 3 * total
    ]


def what_happened(result: Result) -> str:
    code = result.exit_code
    how = f"exit code {code}"
    if code and code < 0:
        how = f"signal {-code}"
        with suppress(ValueError):
            how = signal.Signals(-code).name
    if result.cause is None:
        return "succeeded"
    if result.cause is Cause.EXIT:
        words = f"was killed by {how}" if code and code < 0 else f"failed with {how}"
    else:
        words = _CAUSES[result.cause] + (
            f" with {how}" if result.cause is Cause.CHECK and code else ""
        )
    return f"{words}: {one_line(result.message, 1000)}" if result.message else words
