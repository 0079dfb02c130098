"""This module reads where and when each attempt ran, and what it used. Only the logs know that."""

from collections.abc import Iterator

from msgspec import Struct, msgpack

from swath.formats import log
from swath.formats.causes import Cause
from swath.model.tasks import NO_OUTPUT
from swath.store.history import History
from swath.store.logs.reader import Logs


class AttemptUsage(Struct, gc=False, array_like=True):
    """This is one start of one task. Its figures are None if it left no last record."""

    task: int
    attempt: int
    array: int
    element: log.ElementStart | None
    started: float
    seconds: float | None = None
    cpu_seconds: float | None = None
    peak_memory_bytes: int | None = None
    cause: Cause | None = None
    output: int = NO_OUTPUT

    @property
    def succeeded(self) -> bool:
        return self.cpu_seconds is not None and not self.cause


_ENCODER, _DECODER = msgpack.Encoder(), msgpack.Decoder(AttemptUsage)


def read_attempts(history: History) -> Iterator[AttemptUsage]:
    if history.claims:
        salt = history.claims[0].salt
        yield from attempts_in(Logs(history.store.volume, history.run, salt, history.outputs))


def attempts_in(logs: Logs) -> Iterator[AttemptUsage]:
    elements: dict[log.Writer, log.ElementStart] = {}
    running: dict[log.Writer, dict[int, AttemptUsage]] = {}
    for writer, record, output in logs.read_all():
        if type(record) is log.TaskStart:
            running.setdefault(writer, {})[record.task] = AttemptUsage(
                record.task, record.attempt, writer.array, elements.get(writer), record.time
            )
        elif type(record) is log.TaskEnd:
            if used := running.get(writer, {}).pop(record.task, None):
                used.seconds, used.cause, used.output = record.seconds, record.cause, output
                used.cpu_seconds = record.cpu_seconds
                used.peak_memory_bytes = record.peak_memory_bytes
                yield used
        elif type(record) is log.ElementStart:
            elements[writer] = record
        elif type(record) is log.ElementEnd:
            for used in running.pop(writer, {}).values():
                used.seconds = max(0.0, record.time - used.started)
                yield used
    for unfinished in running.values():
        yield from unfinished.values()


class DecidingAttempts:
    """This has each task's success, or else its last attempt. They stay encoded, to be small."""

    def __init__(self, history: History) -> None:
        self._encoded = [b""] * len(history)
        self._elements: list[log.ElementStart | None] = [None] * len(history)
        for used in read_attempts(history):
            if used.task < len(self._encoded):  # a live run may have grown since
                other = self.get(used.task)
                if not other or _rank(used) > _rank(other):
                    self._elements[used.task], used.element = used.element, None
                    self._encoded[used.task] = _ENCODER.encode(used)

    def get(self, task: int) -> AttemptUsage | None:
        if not self._encoded[task]:
            return None
        used = _DECODER.decode(self._encoded[task])
        used.element = self._elements[task]
        return used


def _rank(used: AttemptUsage) -> tuple[int, bool, int, float]:
    # By array before time, since two nodes' clocks may differ.
    return used.attempt, used.succeeded, used.array, used.started
