"""`RunState` is the one fold that turns what has happened in a run into where it stands.

Events come in through these methods:

    apply, end_attempts   a journal's entries     what a driver decided
    read                  the logs' records       what the tasks did
    observe               a scheduler's states    whether elements live
    judge, cancel         the task source         whether a success counts, or a task is wanted

A live driver feeds it news, and the plan reads it and decides. Adoption, `status` and `wait` feed
it the same entries and records from the store, so they come to the same state. A detached run adds
a policy for elements that die (`driver.detached.run`). Each event becomes a `Move`, and
`state.tasks.TRANSITIONS` says what that does to a task.

Events may come late, twice, or from an element whose tasks have long moved on. Two rules make that
harmless, and make the order of journal and logs immaterial: the first success of a task wins,
wherever it comes from; and a failure counts only from the element that holds the task.

The scheduler never ends a task. It only puts an element under suspicion (`state.arrays`), and the
driver then confirms the death. `state.blame` says what a death or a failure costs each task, and
its verdicts go into the journal.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby, islice, repeat
from operator import attrgetter

from msgspec import Struct, structs

from swath.formats import log
from swath.formats.causes import Cause
from swath.model.jobs import ElementState
from swath.model.policy import Policy
from swath.model.tasks import NO_OUTPUT, Result
from swath.state import entries
from swath.state.arrays import Array, Element, PoolState, Withdrawal
from swath.state.blame import Blame
from swath.state.hosts import HostRecord, Hosts
from swath.state.measures import ProcessStats
from swath.state.tasks import OPEN, UNSUCCESSFUL, Move, RetryState, TaskTable

NEVER_MADE = 0  # the attempt of a task that its source no longer wanted

_POLICY = Policy()
_UNKNOWN, _PLAIN, _CHECKED = range(3)  # the kinds of array
_START, _SUCCEED, _REUSE = Move.START, Move.SUCCEED, Move.REUSE  # an enum's lookup is slow


class EndedAttempt(Struct, frozen=True, gc=False):
    """This is the verdict on one attempt of a task."""

    task: int
    attempt: int
    result: Result
    next: RetryState | None = None  # None if that was the last
    reused: bool = False


class RunState:
    """This is the state of one run. Its user collects the verdicts from `take_ended`."""

    def __init__(
        self,
        now: Callable[[], float] = float,
        *,
        has_source: bool,
        policy: Policy = _POLICY,
    ) -> None:
        """Start with nothing. `status` and `wait` have no source, so they can run no check."""
        self.now = now  # the clock that dates news; in a replay it stands still
        self.tasks = TaskTable(now)
        self.arrays: dict[int, Array] = {}  # those with a live element
        self.pools: defaultdict[str, PoolState] = defaultdict(PoolState)
        self.stats: defaultdict[str, ProcessStats] = defaultdict(ProcessStats)  # by process
        self.hosts = Hosts()
        self.detached: entries.Detached | None = None
        self.end: entries.End | None = None
        self.retries = 0
        self.next_array = 1
        self.last_inherited = 0  # of the arrays that an earlier driver submitted
        self.logged_at = 0.0  # the latest start of a task or end of an element, by a node's clock
        self.started: dict[int, Element] = {}  # by task, until the user of this state clears them
        self.without_folder: list[Element] = []  # likewise
        self.untold: dict[Element, list[int]] = {}  # likewise: its tasks that have been cancelled
        # Attempts that wait for their source, each with whether it came from the task's holder.
        self.unjudged: dict[int, list[tuple[EndedAttempt, bool]]] = {}
        self._ended: list[EndedAttempt] = []
        self._successors: dict[tuple[int, ...], Element] = {}  # by the writers that were idle
        self._kinds = bytearray()  # of all arrays, by number
        self.has_source = has_source
        self.reports_starts = False  # even those of tasks whose end is read with them
        self.has_driver = has_source  # it is live, so only it gives the verdict on a failure
        self.blame = Blame(self, policy)

    def take_ended(self) -> list[EndedAttempt]:
        ended, self._ended = self._ended, []
        return ended

    # What a driver decided

    def apply(self, entry: entries.Entry) -> None:
        """Apply any entry but `Attempts`, whose verdicts go to `end_attempts`."""
        match entry:
            case entries.Tasks():
                self._know(entry.first)
                unknown = entry.indices[len(self.tasks) - entry.first :]
                self.tasks.add(entry.process, unknown, given=False)
            case entries.Intent():
                self._know(1 + max(map(max, entry.groups)))
                self.add_array(Array.of(entry, self.now()))
                self.hand_over(self.arrays[entry.array])
                self.last_inherited = entry.array
            case entries.Accepted() if array := self.arrays.get(entry.array):
                array.job = entry.job
            case entries.Refused() if array := self.arrays.get(entry.array):
                self.retire(array.elements)
            case entries.Withdrawing() if array := self.arrays.get(entry.array):
                array.withdrawal = Withdrawal.ASKED
            case entries.Withdrawn() if array := self.arrays.get(entry.array):
                array.withdrawal = Withdrawal.DONE
                self.retire([array.elements[index] for index in entry.elements])
            case entries.Died():
                self.retire(filter(None, (self.element(*each) for each in entry.elements)))
                for element in filter(None, (self.element(*each) for each in entry.released)):
                    self.handed_back(element, 0)
            case entries.Detached():
                self._know(entry.tasks)
                self.detached = entry
                for array in self.arrays.values():
                    array.may_requeue = True
            case entries.End():
                self.end = entry
                self.tasks.move(self.tasks.in_states(OPEN), Move.CANCEL)
                self.retire([e for pool in self.pools.values() for e in pool.elements])

    def add_array(self, array: Array) -> None:
        """Give tasks to an array that is about to be submitted."""
        self.arrays[array.number] = self.pools[array.pool].arrays[array.number] = array
        self.next_array = max(self.next_array, array.number + 1)
        self._kinds = self._kinds.ljust(self.next_array, bytes([_UNKNOWN]))
        self._kinds[array.number] = _CHECKED if array.checked else _PLAIN
        for element in array.elements:
            self.tasks.move(element.tasks, Move.SUBMIT, element=element)

    def hand_over(self, array: Array) -> None:
        """Retire the idle elements whose places an array takes, now that a journal has that."""
        for element, place in zip(array.elements, array.places, strict=False):
            self._successors[place[1:]] = element
            self.pools[array.pool].allocated.add(element)
            self.retire(filter(None, [self.element(place.array, place.element)]))

    def retire(self, elements: Iterable[Element]) -> None:
        """Stop counting these elements against the limits, and let their tasks wait again."""
        for element in (each for each in elements if each.live):
            array, pool = element.array, self.pools[element.array.pool]
            self.tasks.move(self.tasks.held_by(element), Move.RETURN)
            element.live = False
            pool.gone.pop(element, None)
            pool.idle.pop(element, None)
            if array.places:
                self._successors.pop(array.places[element.index][1:], None)
            pool.allocated.discard(element)
            array.live -= 1
            if not array.live:
                del self.arrays[array.number], pool.arrays[array.number]

    def end_attempts(self, verdicts: Sequence[EndedAttempt]) -> None:
        """Make the moves that verdicts call for, whether they are new or from a journal."""
        self._know(1 + max([verdict.task for verdict in verdicts], default=-1))
        self._ended += verdicts
        are_reused = all(map(attrgetter("reused"), verdicts))
        for move, alike in [(_REUSE, verdicts)] if are_reused else groupby(verdicts, _move_after):
            if move is not None:
                tasks = [verdict.task for verdict in alike]
                if move is Move.CANCEL:
                    self._take_from_holders(tasks)
                self.tasks.move(tasks, move)
                for task in tasks if self.hosts.failed else ():
                    self.hosts.forget(task)
                if self.detached and move is _SUCCEED:
                    self.tasks.move(tasks, Move.RECOVER)
                continue
            for verdict in alike:
                self.tasks.retry_states[verdict.task] = verdict.next or RetryState()
                self.retries += verdict.result.cause is not Cause.CANCELLED
                if not self.detached:  # a detached task is retried where it is
                    self.tasks.move([verdict.task], Move.RETURN)

    def end_attempt(
        self, task: int, attempt: int, result: Result, after: RetryState | None
    ) -> None:
        self.end_attempts([EndedAttempt(task, attempt, result, after)])

    def cancel(self, tasks: Iterable[int], why: str = "") -> None:
        """End open tasks that are no longer wanted."""
        chosen = (task for task in tasks if self.tasks.state(task) in OPEN)
        result = Result(Cause.CANCELLED, message=why)
        self.end_attempts([EndedAttempt(task, NEVER_MADE, result) for task in chosen])

    def _take_from_holders(self, tasks: Iterable[int]) -> None:
        """Cancel the tasks that elements hold. An element that is left with none is to go."""
        for task in tasks:
            if holder := self.tasks.holder(task):
                self.tasks.move((task,), Move.CANCEL)
                holder.unwanted |= not holder.held
                if self.has_source:
                    self.untold.setdefault(holder, []).append(task)

    # What the logs say

    def element(self, array: int, index: int) -> Element | None:
        """Return an element, if it is live."""
        found = self.arrays.get(array)
        element = found.elements[index] if found and index < len(found.elements) else None
        return element if element and element.live else None

    def read(self, events: Iterable[tuple[log.Writer, log.Record, int]]) -> bool:
        """Take in records, each with the reference to its output. Say whether there were any."""
        latest = None
        element = None
        kind = _UNKNOWN
        known = len(self.tasks)
        now = self.now()
        for writer, record, output in events:
            if writer != latest:
                latest = writer
                element = self.element(writer.array, writer.element)
                kind = self._kinds[writer.array] if writer.array < len(self._kinds) else _UNKNOWN
            # Such records are a replaced driver's, or the journal is damaged.
            if kind == _UNKNOWN or getattr(record, "task", -1) >= known:
                continue
            if type(record) is log.Successes:
                self._succeeded_in_a_row(writer, element, record, is_plain=kind == _PLAIN)
            elif type(record) is log.TaskEnd:
                self.task_ended(element, record, output, now, checked=kind == _CHECKED)
            elif element is None:
                if type(record) is log.ElementEnd and not record.goes_on:
                    self._did_not_go_on(writer, now)
            elif type(record) is log.TaskStart:
                self.logged_at = max(self.logged_at, record.time)
                self.task_started(element, record.task, now)
            elif type(record) is log.ElementStart:
                self.element_started(element, record, now)
            elif type(record) is log.HandBack and not self.detached:
                self.handed_back(element, record.kept)
                if record.lingers:
                    self._fell_idle(element, writer.execution, record.lingers)
            elif type(record) is log.ElementEnd:
                self.logged_at = max(self.logged_at, record.time)
                self.element_ended(element, now)
            else:
                element.active_at = now
                if type(record) is log.Pulse:
                    element.saved.update(record.saved)
        return latest is not None

    def _succeeded_in_a_row(
        self, writer: log.Writer, element: Element | None, row: log.Successes, *, is_plain: bool
    ) -> None:
        """Do at once what each start and end would do, unless any of them needs a closer look."""
        tasks, attempts, seconds, outputs, times = row
        is_plain &= not (self.detached or self.hosts.failed or self.reports_starts)
        is_plain &= bool(element and element.is_steady and self.tasks.has_all(element, tasks))
        singly = len(tasks) if not (is_plain and element) else 0 if element.begun else 1
        for task, attempt, took, output, time in islice(zip(*row, strict=True), singly):
            end = log.TaskEnd(task, attempt, None, 0, took, 0, 0, 0, "", ())
            self.read([(writer, log.TaskStart(task, attempt, time), 0), (writer, end, output)])
        if not (element and is_plain):
            return
        tasks, attempts = tasks[singly:], attempts[singly:]
        seconds, outputs = seconds[singly:], outputs[singly:]
        now = element.active_at = element.task_at = self.now()
        element.begun += len(tasks)
        self.logged_at = max(self.logged_at, *times)
        self.stats[element.array.process].tasks_ended(seconds, now)
        if element.record:
            element.record.successes += attempts.count(1)
        results = map(Result, repeat(None), repeat(0), seconds, repeat(""), outputs)
        self._ended += map(EndedAttempt, tasks, attempts, results)
        self.tasks.move(tasks, _SUCCEED)

    def element_started(self, element: Element, start: log.ElementStart, now: float) -> None:
        if element.started_at is None:
            self.pools[element.array.pool].allocate(element, now)
            stats = self.stats[element.array.process]
            stats.elements_started += 1
            stats.setup_seconds = max(stats.setup_seconds, now - element.runs_since)
            stats.first_start_at = min(stats.first_start_at, now)
        else:
            self.tasks.move(self.tasks.held_by(element), Move.SUBMIT, element=element)
        self.pools[element.array.pool].idle.pop(element, None)
        element.begin(start, now)
        if self.pools[element.array.pool].watches_hosts:
            # Of two executions at once, it is unknown whose host a record speaks for.
            element.record = self.record_of(element) if element.executions == 1 else None
        if start.folder_missing:
            self.without_folder.append(element)

    def record_of(self, element: Element) -> HostRecord:
        return self.hosts.record(element.array.pool, element.array.process, element.short_host)

    def task_started(self, element: Element, task: int, now: float) -> None:
        stats = self.stats[element.array.process]
        stats.progress(now)
        if not element.begun:
            stats.startup_seconds = now - element.array.submitted_at
            if element.record:
                self.hosts.element_began(element.record)
        if element.record:
            self.hosts.task_started(element.record, task, now)
        element.active_at = element.task_at = now
        element.running[task] = element.begun
        element.begun += 1
        if self.tasks.holder(task) is element:
            self.tasks.move((task,), _START)
            self.started[task] = element

    def task_ended(
        self,
        element: Element | None,
        end: log.TaskEnd,
        output: int,
        now: float,
        *,
        checked: bool = False,
    ) -> None:
        """Judge the end of an attempt. No other code turns a `TaskEnd` into a state."""
        task, has_saved = end.task, False
        if element:
            element.active_at = now
            element.running.pop(task, None)
            record, stats = element.record, self.stats[element.array.process]
            # A bad host's quick failures say nothing of how long the tasks take.
            if end.cause and record and record.is_unproven and not stats.fails_everywhere:
                stats.progress(now)
            else:
                stats.task_ended(end.seconds, now)
            if has_saved := task in element.saved:
                element.saved.remove(task)
            if record and not end.cause:
                self.hosts.task_succeeded(record, task, end.attempt)
        result = Result(end.cause, end.exit_code, end.seconds, end.message, output)
        if output == NO_OUTPUT:
            result = Result(Cause.LOST, message="part of its output never reached the store")
        if not (result.cause or checked):
            state = self.tasks.state(task)
            if state in OPEN or (self.detached and state in UNSUCCESSFUL):
                self._ended.append(EndedAttempt(task, end.attempt, result))
                self.tasks.move((task,), _SUCCEED if state in OPEN else Move.RECOVER)
            return
        holds = element is not None and self.tasks.holder(task) is element
        if not result.cause:
            self.set_aside(task, end.attempt, result, from_holder=holds)
        elif holds and element:
            self.blame.attempt_failed(element, end, result, has_saved=has_saved)

    def handed_back(self, element: Element, kept: int) -> None:
        self.tasks.move(self.tasks.held_by(element, element.tasks[kept:]), Move.RETURN)

    def element_ended(self, element: Element, now: float) -> None:
        element.active_at = element.ended_at = now
        element.idle_until = min(element.idle_until, now)
        self.pools[element.array.pool].allocated.discard(element)
        self.tasks.move(self.tasks.held_by(element), Move.STOP)

    def _fell_idle(self, element: Element, execution: int, seconds: float) -> None:
        element.execution = execution
        element.active_at = element.idle_since = self.now()
        element.idle_until = element.idle_since + seconds
        self.pools[element.array.pool].idle[element] = None

    def _did_not_go_on(self, writer: log.Writer, now: float) -> None:
        """Take back a group that was handed to an element just as it left."""
        if successor := self._successors.pop(writer, None):
            self.handed_back(successor, 0)
            self.element_ended(successor, now)

    # What the source says

    def set_aside(self, task: int, attempt: int, result: Result, *, from_holder: bool) -> None:
        """Keep an attempt until the source has given its task, and can judge it."""
        if self.tasks.state(task) in OPEN:
            ended = EndedAttempt(task, attempt, result)
            self.unjudged.setdefault(task, []).append((ended, from_holder))
            if from_holder:
                self.tasks.move([task], Move.SET_ASIDE)

    def judge(self, tasks: Iterable[int], objection: Callable[[EndedAttempt], str | None]) -> None:
        """Judge the attempts that were set aside, now that the source has given their tasks."""
        for task in tasks:
            for ended, counts in self.unjudged.pop(task):
                result = ended.result
                if self.tasks.state(task) not in OPEN:
                    break
                if not result.cause and (words := objection(ended)) is not None:
                    result = structs.replace(result, cause=Cause.CHECK, message=words)
                if not result.cause:
                    self.end_attempts([ended])
                elif counts:
                    self.blame.fail(task, result)

    # What the scheduler says

    def observe(
        self, states: Mapping[Array, Mapping[int, ElementState]], asked_at: float, lags: bool
    ) -> None:
        """Take in the scheduler's states of the arrays that were asked about. See `Limits.lags`."""
        for array, listed in states.items():
            gone = self.pools[array.pool].gone
            for element in (each for each in array.elements if each.live):
                element.observe(listed.get(element.job_index), asked_at, lags)
                if element.gone_since is None:
                    gone.pop(element, None)
                else:
                    gone[element] = None

    def _know(self, count: int) -> None:
        """Add placeholder tasks, if their journal entry was lost."""
        if count > len(self.tasks):
            self.tasks.add("unknown", range(len(self.tasks), count), given=False)


def _move_after(verdict: EndedAttempt) -> Move | None:
    """Return the final move that a verdict calls for, or None if the task runs again."""
    if verdict.next:
        return None
    if cause := verdict.result.cause:
        return Move.CANCEL if cause is Cause.CANCELLED else Move.FAIL
    return _REUSE if verdict.reused else _SUCCEED
