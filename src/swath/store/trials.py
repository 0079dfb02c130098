"""Where and when each attempt ran, and what it used. Only the logs know that."""

from collections.abc import Iterator

from msgspec import Struct

from swath.formats import log
from swath.formats.causes import Cause
from swath.store.history import History
from swath.store.logs import Logs
from swath.store.outputs import Outputs


class Trial(Struct, gc=False):
    """One start of one task. The usage is None if it left no last record."""

    task: int
    attempt: int
    array: int
    element: log.ElementStart | None
    started: float
    seconds: float | None = None
    cpu_seconds: float | None = None
    peak_memory_bytes: int | None = None
    cause: Cause | None = None

    @property
    def succeeded(self) -> bool:
        return self.cpu_seconds is not None and not self.cause


def read_trials(history: History) -> Iterator[Trial]:
    if not history.claims:
        return
    volume = history.store.volume
    logs = Logs(volume, history.run, history.claims[0].salt, Outputs(volume))
    elements: dict[log.Writer, log.ElementStart] = {}
    running: dict[log.Writer, dict[int, Trial]] = {}
    for writer, record, _ in logs.read_all():
        if type(record) is log.TaskStart:
            running.setdefault(writer, {})[record.task] = Trial(
                record.task, record.attempt, writer.array, elements.get(writer), record.time
            )
        elif type(record) is log.TaskEnd:
            if trial := running.get(writer, {}).pop(record.task, None):
                trial.seconds, trial.cause = record.seconds, record.cause
                trial.cpu_seconds = record.cpu_seconds
                trial.peak_memory_bytes = record.peak_memory_bytes
                yield trial
        elif type(record) is log.ElementStart:
            elements[writer] = record
        elif type(record) is log.ElementEnd:
            for trial in running.pop(writer, {}).values():
                trial.seconds = max(0.0, record.time - trial.started)
                yield trial
    for unfinished in running.values():
        yield from unfinished.values()


def deciding_trials(history: History) -> dict[int, Trial]:
    """By task: one that succeeded, or else the last to start."""
    chosen: dict[int, Trial] = {}
    for trial in read_trials(history):
        other = chosen.get(trial.task)
        if not other or _rank(trial) > _rank(other):
            chosen[trial.task] = trial
    return chosen


def _rank(trial: Trial) -> tuple[int, bool, float]:
    return trial.attempt, trial.succeeded, trial.started
