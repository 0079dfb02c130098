"""This module reads what Grid Engine says of its jobs, in `qstat -xml` and in `qacct`."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple
from xml.etree import ElementTree

from swath.backends import grid
from swath.formats.causes import Cause
from swath.model.errors import SchedulerUnclear
from swath.model.jobs import ElementState, Phase, QueueTimes
from swath.model.units import format_time

# These are values of `failed` in the accounts.
_SOME_LIMIT = "37"
_LIMITS = {"44": Cause.TIME, **dict.fromkeys(("46", "47", "52"), Cause.MEMORY)}  # only Altair's
_NODE_CRASHED = ("19", "21")
_MOVED = ("24", "25")


class Row(NamedTuple):
    """A row of `qstat -xml` stands for some elements of one job that are in the same state."""

    job: str
    name: str
    state: str
    tasks: str
    host: str = ""
    is_silent: bool = False  # the master has lost touch with that host


def rows(listing: str) -> list[Row]:
    """Parse `qstat -f -xml`. An element that spans hosts has one row, which names none of them."""
    found: dict[tuple[str, str], Row] = {}
    for row in _rows_by_queue(_document(listing)):
        if other := found.get((row.job, row.tasks)):
            host = row.host if row.host == other.host else ""
            found[row.job, row.tasks] = row._replace(
                host=host, is_silent=row.is_silent or other.is_silent
            )
        else:
            found[row.job, row.tasks] = row
    return list(found.values())


def state_of(row: Row, *, is_doubted: bool) -> ElementState:
    """Return the state of a row's elements. `is_doubted` says that `qsub` warned of their job."""
    if "E" in row.state:
        return ElementState(Phase.BLOCKED, f"Grid Engine put it in {row.state}", Cause.START)
    if row.is_silent:  # it is listed as running until the host is back, however long that takes
        words = f"{row.host or 'one of its hosts'} does not answer Grid Engine"
        return ElementState(Phase.UNREACHABLE, words, host=row.host)
    if "q" not in row.state:
        stopped = bool(re.search("[sST]", row.state))
        words = f"job {row.job} is suspended ({row.state})" if stopped else row.state
        return ElementState(Phase.RUNNING, words, notable=stopped, host=row.host, suspended=stopped)
    if "h" in row.state:
        words = f"job {row.job} is held ({row.state}). `qrls {row.job}` lifts a hold of your own"
        return ElementState(Phase.PENDING, words, notable=True)
    if is_doubted:
        words = f"no suitable queues. It may never start; `qalter -w p {row.job}` says why"
        return ElementState(Phase.PENDING, words, notable=True)
    return ElementState(Phase.PENDING, row.state)


def ended(record: dict[str, str], queues: grid.Queues) -> ElementState:
    """Say why an element died, from its record in the accounts."""
    failed, _, why = (part.strip() for part in record.get("failed", "0").partition(":"))
    host = record.get("hostname", "")
    if failed != _SOME_LIMIT and failed not in _LIMITS:
        status = " ".join(record.get("exit_status", "unknown").split())
        words = "; ".join(filter(None, [f"exit status {status}", why]))
        cause = Cause.LOST if failed in (*_NODE_CRASHED, *_MOVED) else None
        crashed = failed in _NODE_CRASHED
        return ElementState(Phase.ENDED, words, cause, host=host, host_failed=crashed)
    # Where one code stands for every limit, only the time that it ran can tell which.
    asked = re.search(r"\bh_rt=([\d:]+)", record.get("category", ""))
    of_queue = queues.get(record.get("qname"), QueueTimes()).default
    allowed = (grid.clock_seconds(asked[1]) if asked else of_queue) or math.inf
    ran = re.search(r"\d{1,18}(\.\d+)?", record.get("ru_wallclock", ""))
    seconds = float(ran[0]) if ran else 0
    words = f"{why}, after {format_time(seconds)} and with {record.get('maxvmem')} in use"
    guess = Cause.TIME if seconds >= allowed - 1 else Cause.MEMORY
    return ElementState(Phase.ENDED, words, _LIMITS.get(failed, guess), host=host)


def _rows_by_queue(document: ElementTree.Element) -> Iterator[Row]:
    tags = ("JB_job_number", "JB_name", "state", "tasks")
    for parent in document.iter():  # a queue on one host, or the list of what waits
        for entry in parent.iterfind("job_list"):
            job, name, state, tasks = (entry.findtext(tag, "") for tag in tags)
            host = parent.findtext("name", "").partition("@")[2]
            yield Row(job, name, state, tasks, host, "u" in parent.findtext("state", ""))


def _document(text: str) -> ElementTree.Element:
    match = re.search(r"<job_info\b.*</job_info>", text, re.DOTALL)  # sites print notices
    with suppress(ElementTree.ParseError):
        if match:
            return ElementTree.fromstring(match[0])
    raise SchedulerUnclear(f"`qstat -xml` did not answer as Grid Engine does: {text[:200]!r}")
