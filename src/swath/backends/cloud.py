"""This module holds what the backends of clouds do alike. It imports no cloud's library."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from swath.formats.causes import COULD_NOT_START, Cause
from swath.model.errors import SchedulerError
from swath.model.jobs import ArrayJob, ElementState, Fate, Phase

# Both clouds have these names for them.
RUNNING, SUCCEEDED, FAILED = "RUNNING", "SUCCEEDED", "FAILED"
STARTED = ElementState(Phase.RUNNING, RUNNING)
DONE = ElementState(Phase.ENDED, SUCCEEDED)
FATES = {SUCCEEDED: Fate.SUCCEEDED, FAILED: Fate.FAILED, "CANCELLED": Fate.FAILED}
MOST_LOSSES = 5  # of an element that no driver watches, so that the cloud must run it again
# A cloud's clock also runs while a node fetches the runner. The runner times each task exactly.
START_SECONDS = 120
DEFAULT_MEMORY = 2 << 30
LINES_OF_OUTPUT = 5

_NO_SUCH_IMAGE = re.compile(
    r"cannot ?pull.*(not (found|exist)|manifest unknown|code: 404|denied|unauthorized|invalid ref)",
    re.IGNORECASE,
)


class ArrayStatus:
    """An array status remembers the states of one array's elements between polls.

    Listing elements is costly, so only what the cloud's counts show to have changed is listed
    again.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.ended: dict[int, ElementState] = {}
        self._listed = {FAILED: 0, SUCCEEDED: 0}
        self._running: Mapping[int, ElementState] = {}
        self._counts: Mapping[str, int] = {}

    def live(self) -> list[int]:
        return [index for index in range(self.size) if index not in self.ended]

    def update(
        self,
        counts: Mapping[str, int] | None,
        list_those: Callable[[str], Mapping[int, ElementState]],
    ) -> None:
        """List the elements in each status whose count has changed.

        Counts lag, so give None once the job is over.
        """
        for status, known in self._listed.items():
            if len(self.ended) < self.size and (counts is None or counts.get(status, 0) > known):
                listed = list_those(status)
                self._listed[status] = len(listed)
                self.ended = {**listed, **self.ended}
        running = (counts or {}).get(RUNNING, 0)
        if not running:
            self._running = {}
        elif running >= self.size - len(self.ended):
            self._running = dict.fromkeys(self.live(), STARTED)
        elif counts != self._counts:
            self._running = list_those(RUNNING)
        self._counts = counts or {}

    def end_the_rest(self, state: ElementState) -> None:
        self.ended.update(dict.fromkeys(self.live(), state))

    def states(self, waiting: ElementState) -> dict[int, ElementState]:
        return {**dict.fromkeys(range(self.size), waiting), **self._running, **self.ended}


def exited(code: int, output: str) -> ElementState:
    """Return the state of an element whose job script failed by itself.

    The script exits with 0 whatever became of the tasks, so `code` is never a task's.
    """
    words = "\n  ".join([f"exit status {code}", *output.splitlines()])
    if code == COULD_NOT_START:
        return could_not_start(words)
    return ElementState(Phase.ENDED, words)


def could_not_start(words: str) -> ElementState:
    return ElementState(Phase.ENDED, words, Cause.START, lasting=bool(_NO_SUCH_IMAGE.search(words)))


def script_of(job: ArrayJob) -> str:
    try:
        job.script.encode()
    except UnicodeEncodeError:
        raise SchedulerError(
            "a cloud takes only UTF-8 text, and `setup` or this folder's name has other bytes."
        ) from None
    return job.script


def given(**fields: Any) -> dict[str, Any]:
    """Return the fields that have a value."""
    return {name: value for name, value in fields.items() if value}


def merged(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> dict[str, Any]:
    """Merge two nested tables. Where both have a value, `theirs` wins."""
    result = dict(ours)
    for name, value in theirs.items():
        both_tables = isinstance(value, Mapping) and isinstance(result.get(name), Mapping)
        result[name] = merged(result[name], value) if both_tables else value
    return result


@contextmanager
def needing_extra(name: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise SchedulerError(
            f"the {name} backend needs {error.name}. Install it with: pip install 'swath[{name}]'"
        ) from None


def registry_image(container: str | None) -> str | None:
    """Return the image's name for Docker, or None for a path or a reference only for Apptainer."""
    image = (container or "").removeprefix("docker://")
    return None if re.search(r"^[/.~]|://|\.sif$|^$", image) else image
