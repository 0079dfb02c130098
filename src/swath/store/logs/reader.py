"""Follows all the logs of a run, and gives each execution's records once and in order."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from swath.formats import log
from swath.formats.log import Chunk, ElementEnd, ElementStart, Record, TaskEnd, Writer
from swath.model.errors import StoreError
from swath.model.tasks import NO_OUTPUT
from swath.store.layout import RunName
from swath.store.logs.outputs import OutputReader
from swath.store.logs.tail import Frames, Tail
from swath.store.volumes.volume import Volume

_QUIET_LOGS_PER_READ = 16
_SCHEDULER_OUTPUT_BYTES = 256 * 1024
_MOST_UNKNOWN_HOSTS = 8


class Event(NamedTuple):
    writer: Writer
    record: Record
    output: int = NO_OUTPUT  # a reference, for the end of a task all of whose output is there


class PartialOutput(NamedTuple):
    """What an element that is over left unfinished."""

    start: ElementStart | None
    outputs: dict[int, int]  # output_refs to the output of the tasks that were running


class _Execution:
    def __init__(self, log_number: int) -> None:
        self.log_number = log_number
        self.start: ElementStart | None = None
        self.expected = 0
        self.early: dict[int, tuple[int, Record]] = {}  # by sequence number, with their offsets
        self.chunks: dict[int, list[int]] = {}  # their offsets, by task


class _Log(NamedTuple):
    number: int
    tail: Tail
    open: dict[Writer, _Execution]  # those that may write more


class Logs:
    def __init__(
        self,
        volume: Volume,
        run: RunName,
        salt: int,
        outputs: OutputReader,
        *,
        with_data: bool = False,
    ) -> None:
        """Unless `with_data`, chunks come empty."""
        self._with_data = with_data
        self._volume = volume
        self._run = run
        self._salt = salt
        self._outputs = outputs
        self._logs: dict[str, _Log] = {}
        self._turns: deque[_Log] = deque()
        self._executions: dict[tuple[int, int], dict[Writer, _Execution]] = {}

    @property
    def behind(self) -> bool:
        return any(each.tail.behind for each in self._turns)

    @property
    def highest_array(self) -> int:
        """Of all that have written a record, in order or not."""
        return max((array for array, _ in self._executions), default=0)

    def __len__(self) -> int:
        """How many a round of reading looks at."""
        busy = sum(bool(each.open) for each in self._turns)
        return min(len(self._logs), busy + _QUIET_LOGS_PER_READ)

    def read(self, *, everywhere: bool = False) -> Iterator[Event]:
        """One block more of each log that has work under way, and of a few others in turn."""
        new = self._discover()
        quiet_left = _QUIET_LOGS_PER_READ
        self._turns.rotate(-_QUIET_LOGS_PER_READ)
        chosen = []
        for each in self._turns:
            if not (everywhere or each.open or each.tail.behind or each.number in new):
                quiet_left -= 1
                if quiet_left < 0:
                    continue
            chosen.append(each)
        self._volume.expect(each.tail.next_block for each in chosen)
        for each in chosen:
            yield from self._accept(each, each.tail.read_on())
            if everywhere or any(execution.early for execution in each.open.values()):
                yield from self._accept(each, each.tail.revisit_gaps())

    def read_to_end(self) -> Iterator[Event]:
        yield from self.read(everywhere=True)
        while behind := [each for each in self._turns if each.tail.behind]:
            for each in behind:
                yield from self._accept(each, each.tail.read_on())

    def read_all(self) -> Iterator[Event]:
        """For one who will not look again, and so cannot wait for a missing record."""
        yield from self.read_to_end()
        yield from self.stop_waiting()

    def stop_waiting(self, elements: Collection[tuple[int, int]] | None = None) -> Iterator[Event]:
        """The records of these elements, or of all, that were held back for a missing one."""
        for element in list(self._executions) if elements is None else elements:
            for writer, execution in self._executions.get(element, {}).items():
                while execution.early:
                    execution.expected = min(execution.early)
                    yield from self._release(writer, execution)

    def partial_output(self, array: int, element: int) -> PartialOutput:
        """Of the element's latest execution. Its log is no longer followed for its sake."""
        executions = self._executions.get((array, element), {})
        for each in self._turns if executions else ():
            for writer in executions:
                each.open.pop(writer, None)
        if not executions:
            return PartialOutput(None, {})
        latest = list(executions.values())[-1]
        output_refs = {
            task: self._outputs.output_ref(latest.log_number, list(offsets))
            for task, offsets in latest.chunks.items()
        }
        return PartialOutput(latest.start, output_refs)

    def scheduler_output(self, host: str | None) -> str:
        """The end of what the scheduler and the job script wrote, on one host or on any."""
        names = [name for name in self._volume.list(self._run.logs) if name.endswith(".out")]
        short = (host or "").partition(".")[0]
        own = [name for name in names if name.partition(".")[0] == short]
        texts = []
        for name in own or names[:_MOST_UNKNOWN_HOSTS]:
            path = f"{self._run.logs}/{name}"
            start = max(0, self._volume.size(path) - _SCHEDULER_OUTPUT_BYTES)
            texts.append(self._volume.read(path, start).decode(errors="replace"))
        return "".join(texts)

    def _discover(self) -> set[int]:
        new = set()
        for name in self._volume.list(self._run.logs):
            if name.endswith(".log") and name not in self._logs:
                path = f"{self._run.logs}/{name}"
                number = self._outputs.log_number(path, self._salt)
                self._logs[name] = _Log(number, Tail(self._volume, path, self._salt), {})
                self._turns.append(self._logs[name])
                new.add(number)
        return new

    def _accept(self, source: _Log, found: Frames) -> Iterator[Event]:
        for offset, body in found:
            try:
                writer, sequence, record = log.decode(body)
            except log.UNREADABLE:  # yet its checksum is right
                raise self._too_new() from None
            execution = source.open.get(writer) or self._execution(source, writer)
            if sequence < execution.expected:
                continue
            if type(record) is Chunk and not self._with_data:
                record = record._replace(data=b"")  # it stays in the store until it is wanted
            if sequence == execution.expected and not execution.early:  # as nearly always
                events: Iterable[Event] = (self._take(writer, execution, offset, record),)
            else:
                execution.early[sequence] = offset, record
                events = self._release(writer, execution)
            for event in events:
                if type(event.record) is ElementEnd:
                    source.open.pop(writer, None)
                yield event

    def _too_new(self) -> StoreError:
        return StoreError(f"run {self._run} has logs of a later format. Upgrade swath.")

    def _execution(self, source: _Log, writer: Writer) -> _Execution:
        known = self._executions.setdefault((writer.array, writer.element), {})
        if writer not in known:
            known[writer] = source.open[writer] = _Execution(source.number)
        return known[writer]

    def _release(self, writer: Writer, execution: _Execution) -> Iterator[Event]:
        while execution.expected in execution.early:
            yield self._take(writer, execution, *execution.early.pop(execution.expected))

    def _take(self, writer: Writer, execution: _Execution, offset: int, record: Record) -> Event:
        execution.expected += 1
        output = NO_OUTPUT
        if type(record) is TaskEnd:
            offsets = execution.chunks.pop(record.task, [])
            if len(offsets) == record.chunks:
                output = self._outputs.output_ref(execution.log_number, [*offsets, offset])
        elif type(record) is Chunk:
            execution.chunks.setdefault(record.task, []).append(offset)
        elif type(record) is ElementStart:
            if record.version != log.VERSION:
                raise self._too_new()
            execution.start = record
        return Event(writer, record, output)
