"""Where and when each attempt ran, and what it used. Only the logs know that."""

from collections.abc import Iterator

from msgspec import Struct, msgpack

from swath.formats import log
from swath.formats.causes import Cause
from swath.store.history import History
from swath.store.logs.outputs import Outputs
from swath.store.logs.reader import Logs


class Trial(Struct, gc=False, array_like=True):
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


_ENCODER, _DECODER = msgpack.Encoder(), msgpack.Decoder(Trial)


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


class DecidingTrials:
    """By task: one that succeeded, or else the last to start. Kept encoded, to be small."""

    def __init__(self, history: History) -> None:
        self._encoded = [b""] * len(history)
        self._elements: list[log.ElementStart | None] = [None] * len(history)
        for trial in read_trials(history):
            if trial.task < len(self._encoded):  # a live run may have grown since
                other = self.get(trial.task)
                if not other or _rank(trial) > _rank(other):
                    self._elements[trial.task], trial.element = trial.element, None
                    self._encoded[trial.task] = _ENCODER.encode(trial)

    def get(self, task: int) -> Trial | None:
        if not self._encoded[task]:
            return None
        trial = _DECODER.decode(self._encoded[task])
        trial.element = self._elements[task]
        return trial


def _rank(trial: Trial) -> tuple[int, bool, float]:
    return trial.attempt, trial.succeeded, trial.started
