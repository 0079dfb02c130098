"""This module follows a run's logs, and gives each execution's records once and in order."""

from collections import deque
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct, field

from swath.formats import log
from swath.formats.log import (
    Chunk,
    ElementEnd,
    ElementStart,
    Record,
    Successes,
    TaskEnd,
    TaskStart,
    Writer,
)
from swath.model.errors import StoreError
from swath.model.tasks import NO_OUTPUT
from swath.store.layout import RunName
from swath.store.logs.outputs import OutputReader, output_refs
from swath.store.logs.tail import Frames, Tail
from swath.store.volumes.volume import Volume

_QUIET_LOGS_PER_READ = 16
_SCHEDULER_OUTPUT_BYTES = 256 * 1024
_MOST_UNKNOWN_HOSTS = 8
_FEW_ELEMENTS = 1000


class Event(NamedTuple):
    """An event is one record, with the execution that wrote it."""

    writer: Writer
    record: Record
    output: int = NO_OUTPUT  # a reference, for the end of a task all of whose output is there


class _Execution:
    """This is how far one execution's records have been given out."""

    def __init__(self, source: "_Log") -> None:
        self.log = source
        self.expected = 0
        self.early: dict[int, tuple[int, Record]] = {}  # by sequence number, with their offsets
        self.chunks: dict[int, list[int]] = {}  # their offsets, by task
        self.ahead: _Execution | None = None  # a copy that has skipped the missing records


class _Log(NamedTuple):
    """This is one log file, with the executions that write to it."""

    number: int
    tail: Tail
    open: dict[Writer, _Execution]  # those that may write more


class Logs(Struct):
    """This reads on in all the logs of one run, and finds new ones as they appear."""

    _volume: Volume
    _run: RunName
    _salt: int
    _outputs: OutputReader
    with_data: bool = False  # otherwise chunks come empty
    in_bulk: bool = False  # whether it may give `Successes`
    highest_array: int = 0  # of all that have written a record, in order or not
    # It gets a task, its log's number, its attempt's records so far, and whether those are all.
    on_output: Callable[[int, int, Sequence[int], bool], None] | None = None
    _forget_at: int = _FEW_ELEMENTS
    _logs: dict[str, _Log] = {}
    _turns: deque[_Log] = field(default_factory=deque)
    _executions: dict[tuple[int, int], dict[Writer, _Execution]] = {}

    @property
    def behind(self) -> bool:
        return any(each.tail.behind for each in self._turns)

    def __len__(self) -> int:
        """Return how many logs a round of reading looks at."""
        busy = sum(bool(each.open) for each in self._turns)
        return min(len(self._logs), busy + _QUIET_LOGS_PER_READ)

    def read(self, *, everywhere: bool = False) -> Iterator[Event]:
        """Read one block more of each log that has work under way, and of a few others in turn."""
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
        """Read all, for one who will not look again and so cannot wait for a missing record."""
        yield from self.read_to_end()
        yield from self.stop_waiting()

    def stop_waiting(self, elements: Collection[tuple[int, int]] | None = None) -> Iterator[Event]:
        """Give out the records of these elements, or of all, that wait for a missing one.

        If that one still comes, they are given again after it, as a later reader would get them.
        """
        for element in list(self._executions) if elements is None else elements:
            for writer, execution in self._executions.get(element, {}).items():
                ahead = execution.ahead = _Execution(execution.log)
                ahead.early = dict(execution.early)
                ahead.chunks = {task: list(offsets) for task, offsets in execution.chunks.items()}
                while ahead.early:
                    ahead.expected = min(ahead.early)
                    yield from self._release(writer, ahead)

    def partial_output(self, array: int, element: int) -> dict[int, int]:
        """Refer to the output of an element's unfinished tasks, and stop following it."""
        for writer, execution in self._executions.get((array, element), {}).items():
            execution.log.open.pop(writer, None)
        return self.output_so_far(array, element)

    def output_so_far(self, array: int, element: int) -> dict[int, int]:
        if not (executions := self._executions.get((array, element))):
            return {}
        latest = list(executions.values())[-1]
        return {
            task: self._outputs.output_ref(latest.log.number, list(offsets))
            for task, offsets in (latest.ahead or latest).chunks.items()
        }

    def forget_all_but(self, arrays: Container[int]) -> None:
        """Forget the elements of other arrays that have no more to say, so that memory is flat."""
        if len(self._executions) < self._forget_at:
            return
        self._executions = {
            element: executions
            for element, executions in self._executions.items()
            if element[0] in arrays
            or any(e.early or writer in e.log.open for writer, e in executions.items())
        }
        self._forget_at = 2 * len(self._executions) + _FEW_ELEMENTS

    def scheduler_output(self, host: str | None) -> str:
        """Return the end of what the scheduler and the job script wrote, on one host or any."""
        names = [name for name in self._volume.list(self._run.logs) if name.endswith(".out")]
        short = (host or "").partition(".")[0]
        own = [name for name in names if name.partition(".")[0] == short]
        texts = []
        for name in own or names[:_MOST_UNKNOWN_HOSTS]:
            path = f"{self._run.logs}/{name}"
            start = max(0, self._volume.size(path) - _SCHEDULER_OUTPUT_BYTES)
            texts.append(self._volume.read(path, start).decode(errors="replace"))
        return "".join(texts)

    def count_hosts(self) -> int:
        names = self._volume.list(self._run.logs)
        return len({name.partition(".")[0] for name in names if name.endswith(".log")})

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
        position = 0
        while position < len(found):
            offset, body = found[position]
            position += 1
            try:
                writer, sequence, record = log.decode(body)
            except log.UNREADABLE:  # yet its checksum is right
                raise self._too_new() from None
            execution = source.open.get(writer) or self._execution(source, writer)
            if sequence < execution.expected:
                continue
            may_join = self.in_bulk and type(record) is TaskStart and not self.on_output
            if may_join and (joined := self._join(execution, found, position - 1)):
                position += 2 * len(joined.tasks) - 1
                yield Event(writer, joined)
                continue
            if type(record) is Chunk and not self.with_data:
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

    def _join(self, execution: _Execution, found: Frames, first: int) -> Successes | None:
        """Take the successes that follow each other from this frame on, if there are several."""
        if execution.early or execution.chunks:
            return None
        try:
            successes = log.decode_successes(found, first, execution.expected)
        except log.UNREADABLE:
            return None
        if len(successes) < 2:
            return None
        tasks, attempts, seconds, offsets, times = zip(*successes, strict=True)
        execution.expected += 2 * len(tasks)
        outputs = output_refs(execution.log.number, offsets)
        return Successes(tasks, attempts, seconds, outputs, times)

    def _too_new(self) -> StoreError:
        return StoreError(f"run {self._run} has logs of a later format. Upgrade swath.")

    def _execution(self, source: _Log, writer: Writer) -> _Execution:
        known = self._executions.setdefault((writer.array, writer.element), {})
        if writer not in known:
            known[writer] = source.open[writer] = _Execution(source)
            self.highest_array = max(self.highest_array, writer.array)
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
                output = self._outputs.output_ref(execution.log.number, [*offsets, offset])
            if self.on_output:
                self.on_output(record.task, execution.log.number, [*offsets, offset], True)
        elif type(record) is Chunk:
            offsets = execution.chunks.setdefault(record.task, [])
            offsets.append(offset)
            if self.on_output:
                self.on_output(record.task, execution.log.number, offsets, False)
        elif type(record) is ElementStart and record.version != log.VERSION:
            raise self._too_new()
        return Event(writer, record, output)
