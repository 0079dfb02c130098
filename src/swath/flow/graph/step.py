"""A step is the node of a process: items wait in it, leave as tasks, and come back as outputs."""

import pickle
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import repeat
from types import MethodType
from typing import Any, cast
from zlib import crc32

from swath.flow.binding import Check
from swath.flow.files import File, content_of
from swath.flow.graph.holds import Fields, Later, fields_named, fields_read
from swath.flow.graph.node import END, START, Node, Position, Sources, nth
from swath.flow.items import ABSENT, files_in, find_field, members_of, merged
from swath.flow.keys.by_content import Unread
from swath.flow.mistakes import Mistake, blaming
from swath.flow.origins import After, OriginMaker
from swath.flow.outputs import DeclaredOutputs
from swath.flow.results import collecting
from swath.flow.results.contents import Gone, Produced, Producer, Temporary
from swath.flow.results.temporary import temporary_in
from swath.flow.template import Definition, Template
from swath.flow.workflow_run import FlowTask, show
from swath.formats.log import Stream
from swath.formats.manifest import Kind
from swath.model.conda import read_conda
from swath.model.origins import Origins
from swath.model.tasks import Outcome, Task

_ABSOLUTE_PATH = re.compile(r"""(?<![^\s='"<])/[^\s'";|&<>()$]+""")
_VALUE = Stream.VALUE  # an enum's lookup is slow
_PLACES = 2**63 - 25  # a prime
_MOST_SOURCES = 100  # of one item. More are recorded as if they were all
_MOST_PACKED_BYTES = 16 * 1024 * 1024  # in the tasks that are given at one time


class Step(Node):
    """Gives the driver a task for each item, and emits each task's output.

    Port 0 has the items. Each other port has the one item of a keyword argument.
    """

    reads_files = runs_tasks = keeps_items = True
    _template: Template  # once the step is ready

    def set_up(
        self,
        definition: Definition,
        has_items: bool,
        values: Mapping[str, Any],
        channel_names: Sequence[str],
    ) -> None:
        self.process_name = definition.name
        self.name = definition.name  # the source makes it unique
        self.is_forced = False
        self.items_in = 0
        self.numbered = self.inputs[0].numbered
        self.settings = settings = self.run.configuration.for_process(self.name, definition.layer)
        self.run.publishes |= bool(settings.publish)
        self.run.has_temporary |= settings.temporary
        self.gives_temporary |= settings.temporary
        self._said: set[str] = set()
        self._definition = definition
        self._has_items = has_items
        self.parameters = definition.parameters
        self.keywords = values  # those that no channel gives
        self._constants = dict(values)
        self._channel_names = channel_names
        self._is_ready = False  # its keyword arguments have come
        self._cannot_run = False  # a keyword argument will never come
        self._check = Check(settings.check) if callable(settings.check) else None
        self._queue: deque[tuple[Position, Any]] = deque()
        self._again: deque[FlowTask] = deque()  # complete, and to be given once more
        self._being_read = 0  # tasks whose inputs are being hashed
        self._repairs: dict[int, Producer] = {}
        # By index, for tasks that are out: each FlowTask, or only its item if that is enough.
        self._out: list[Any] = []
        self._positions: dict[int, Position] = {}  # of those, unless the index tells
        self._out_count = 0
        self._first_out = 0
        with blaming(self.where):
            self.conda = read_conda(settings, for_calls=definition.kind is Kind.CALL)
            self.outputs = outputs = DeclaredOutputs(settings.output)
            returns = definition.kind is Kind.CALL and not outputs.are_declared
            self.has_values |= returns or outputs.has_text
            if "publish" in definition.layer and not outputs.has_files:
                raise Mistake("publish has no files to copy. Declare them with output.")
            if definition.layer.get("temporary") and not outputs.has_files:
                raise Mistake("temporary has no files to remove. Declare them with output.")

    # Before the run, for `flow.early`

    def arguments_from(self, port: int, item: Any, *, is_partial: bool) -> dict[str, Any]:
        """Return what an item gives the parameters. A partial one has yet to get some fields."""
        if port:
            return {self._channel_names[port - 1]: item}
        if not self._has_items:
            return {}
        given = {*self.keywords, *self._channel_names}
        if is_partial and isinstance(item, dict):
            item = self._with_blanks(item)
        arguments = self.parameters.fill(item, [n for n in self.parameters.names if n not in given])
        return {name: value for name, value in arguments.items() if name not in given}

    def model_after(self, item: Any) -> Any:
        """Return an item as its task passes it on, with None for each output, or else ABSENT."""
        if self.outputs.fields and isinstance(item, dict):
            return merged(item, dict.fromkeys(self.outputs.fields))
        is_kept = self._definition.kind is Kind.SCRIPT and self.settings.output is None
        return item if is_kept else ABSENT

    @cached_property
    def upstream(self) -> list["Step"]:
        nodes = list(self.inputs)
        for node in nodes:
            nodes += set(node.inputs).difference(nodes)
        return [node for node in nodes if isinstance(node, Step)]

    # Items in

    def accept(self, port: int, position: Position, item: Any) -> None:
        if not port:
            self.items_in += 1
            if self.lacks_fields and isinstance(item, dict):
                item = self._with_blanks(item)
            if not self._cannot_run:
                self._queue.append((position, item))
            return
        name = self._channel_names[port - 1]
        if name in self._constants:
            raise Mistake(
                f"the channel for {name} has more than one item. Use collect() to pass them all, "
                "or product() for a task with each."
            )
        self._constants[name] = item

    def fields_used(self, fields: Fields, later: Later) -> Fields:
        parameters, publish = self._definition.parameters, self.settings.publish
        given = {*self._constants, *self._channel_names}
        names = [name for name in parameters.names if name not in given]
        if parameters.takes_any or parameters.wants_whole(dict.fromkeys(fields), names):
            return fields
        used = fields_named(fields, [*names, *(self._check.names if self._check else ())])
        if callable(publish):
            used |= fields_read(publish, fields)
        if (made := self.outputs.fields) is None:  # its output takes the item's place
            return used
        return used | (later(fields.union(made)).difference(made))

    def _with_blanks(self, item: dict[str, Any]) -> dict[str, Any]:
        """Give None to each parameter that nothing else fills."""
        parameters = self._definition.parameters
        given = {*self._constants, *self._channel_names}
        names = [name for name in parameters.names if name not in given]
        if parameters.wants_whole(item, names):
            return item
        needed = (name for name in names if name not in parameters.defaults)
        return merged(item, {name: None for name in needed if find_field(item, name) is ABSENT})

    def proceed(self) -> None:
        if self._is_ready or self._cannot_run or not all(node.closed for node in self.inputs[1:]):
            return
        for name, node in zip(self._channel_names, self.inputs[1:], strict=True):
            if not node.is_whole():
                self.fail_at(START)
            elif name in self._constants:
                continue
            elif not node.has_ignored_failure:
                raise Mistake(f"the channel for {name} has no item, and needs exactly one.")
            if not self.run.is_dry:
                self.run.say(f"{self.where} does not run, since the task behind {name} failed.")
            self._cannot_run = True
            self._queue.clear()
            return
        self._template = Template(
            self.run,
            self.name,
            self._definition,
            self.settings,
            self.conda,
            self._constants,
            self._has_items,
        )
        after = _tasks_behind([(node, None) for node in self.inputs[1:]])
        # Each gives what the tasks share only once, so the journal has one to itself.
        self._origins = [OriginMaker(self._template.keys, after) for _ in (False, True)]
        self._may_reuse = self.run.reuse and bool(self.settings.cache) and not self.is_forced
        self._is_ready = True
        self._salt = crc32(self.name.encode()) << 31

    @property
    def waiting(self) -> int:
        return len(self._queue) + self._being_read

    def has_tasks(self) -> bool:
        return bool(self._again or (self._is_ready and self._queue))

    def more_can_come(self) -> bool:
        return bool(self.waiting or self._again or not self.inputs_closed())

    def is_busy(self) -> bool:
        return bool(self._queue or self._again or self._out_count)

    def least_ahead(self) -> Position:
        least = min((position for position, _ in self._queue), default=END)
        least = min(least, min(self._parked, default=END))
        least = min(least, self.inputs[0].horizon, *(task.position for task in self._again))
        if not self.numbered:
            return min(least, min(self._positions.values(), default=END))
        # Only as far as all has come, or a later item would fill a slot that was passed.
        end = len(self._out) if least == END else min(len(self._out), int.from_bytes(least))
        while self._first_out < end and self._out[self._first_out] is ABSENT:
            self._first_out += 1
        return nth(self._first_out) if self._first_out < end else least

    # Tasks out

    def take(self, most: int) -> list[Task]:
        """Give up to `most` tasks. Call it only if the step `has_tasks`."""
        template = self._template
        given = [self._give(self._again.popleft()) for _ in range(min(most, len(self._again)))]
        begun, inputs, room = [], list[File](), _MOST_PACKED_BYTES
        try:
            for _ in range(min(most - len(given), len(self._queue))):
                position, item = self._queue.popleft()
                index = int.from_bytes(position) if self.numbered else len(self._out)
                if index >= len(self._out):
                    self._out += [ABSENT] * (index + 1 - len(self._out))
                begun.append(task := template.begin(index, position, item))
                if task.files or template.constant_files:
                    inputs += task.files
                    room -= template.packed_bytes(task)
                    if room < 0:
                        break
            self.run.stamps.look_ahead(map(content_of, inputs))
            for task in begun:
                index = task.index
                if self._complete(task):
                    given.append(self._give(task))
        except (Exception, SystemExit) as error:
            raise self.blame(error, index)  # noqa: B904 - it has its cause
        return given

    def origins(self, tasks: Sequence[Any], *, for_journal: bool) -> Origins:
        maker = self._origins[for_journal]
        own: list[FlowTask] = [task.write_spec.__self__ for task in tasks]
        if not (source := self.inputs[0]).has_values:
            return maker.of(own, repeat([]))
        return maker.of(own, (_tasks_behind([(source, task.position)]) for task in own))

    def place_of(self, position: Position) -> int:
        # With a leading 1, or positions of different lengths could be the same number.
        return (self._salt ^ int.from_bytes(b"\1" + position)) % _PLACES

    def _run_again(self, task: FlowTask, producer: Producer) -> None:
        if not self.run.is_dry:
            self._say_why_again(task, producer)
        task.lineage = producer.lineage()
        self._repairs[task.index] = producer
        self._again.append(task)
        self.run.temporary_files.review(producer)

    def _say_why_again(self, task: FlowTask, producer: Producer) -> None:
        if producer.is_temporary:
            self._say_once(f"temporary files of {self.name} are needed, so they are made again.")
        elif any(each.differs for each in producer.inputs):
            self._say_once(f"{self.name} runs again too, where its files must match the new ones.")
        else:
            self.run.say(
                f"an output of {self.name}[{task.index}] is gone or has changed, so it runs again."
            )

    def _ran_again(self, producer: Producer, output_ref: int | None) -> None:
        producer.ran_again(output_ref, self._take_charge)
        if output_ref is not None:  # or its inputs stay for the next run
            self.run.temporary_files.review(producer)

    def _take_charge(self, producer: Producer) -> None:
        """Have a task's temporary files removed once nothing holds them."""
        if producer.is_temporary:
            self.run.temporary_files.add(producer, self)
            if not producer.doubtful and any(c.differs and c.temporary for c in producer.contents):
                self._say_once(
                    f"{self.name} did not make the same bytes as the first time. What was made "
                    f"from the first version is still reused, unless you give --force {self.name}."
                )

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self.run.say(text)

    def _complete(self, task: FlowTask) -> bool:
        """Complete a task. Return False if it must wait, for a file to be read or made again."""
        try:
            if self.settings.cache == "content":
                self._template.keys.require_contents(task)
            self._template.complete(task)
        except Unread as unread:
            self._wait_until_read(unread, task)
            return False
        except Gone as gone:
            self._wait_for(gone, task)
            return False
        if self.run.publishes:
            arguments = self._template.all_arguments(task)
            for path in _absolute_paths([task.script, *arguments.values()]):
                self.run.guard.protect_named(path)
        return True

    def _give(self, task: FlowTask) -> Task:
        template, index = self._template, task.index
        needs_task = template.outputs.has_files or task.names or self._check
        self._out[index] = task if needs_task else task.item
        self._out_count += 1
        if not self.numbered:
            self._positions[index] = task.position
        place = self.place_of(task.position)
        reuse = self._may_reuse and index not in self._repairs
        write = MethodType(self._spec, task)  # as a partial, at half the cost
        return Task(template.process, index, b"", task.resources, task.key, place, reuse, write)

    def _spec(self, task: FlowTask) -> bytes | None:
        try:
            return self._template.spec(task)
        except Gone as gone:
            self._withdraw(task.index)
            self._wait_for(gone, task)
            return None
        except Exception as error:
            raise self.blame(error, task.index)  # noqa: B904

    def _wait_until_read(self, unread: Unread, task: FlowTask) -> None:
        def then() -> None:
            self._being_read -= 1
            self._complete_later(task)

        self._being_read += 1
        self.park_during(unread.work, task.position, then)

    def _complete_later(self, task: FlowTask) -> None:
        try:
            if self._complete(task):
                self._again.append(task)
        except (Exception, SystemExit) as error:
            raise self.blame(error, task.index)  # noqa: B904

    def _wait_for(self, gone: Gone, task: FlowTask) -> None:
        def give_up() -> None:
            if producer := self._repairs.pop(task.index, None):
                self._ran_again(producer, None)
            else:
                self.fail_at(task.position)

        self.park(gone, task.position, lambda: self._complete_later(task), give_up)

    def _withdraw(self, index: int) -> tuple[Position, Any]:
        kept, self._out[index] = self._out[index], ABSENT
        self._out_count -= 1
        return nth(index) if self.numbered else self._positions.pop(index), kept

    # In a dry run

    def why_not_reusable(self, index: int) -> str:
        if producer := self._repairs.get(index):
            if producer.is_temporary:
                return "its temporary files are needed again"
            if any(each.differs for each in producer.inputs):
                return "its files must match a temporary file that was made again"
            return "a stored file is gone or has changed"
        if not self.run.reuse:
            return "--fresh"
        return "--force" if self.is_forced else "cache=False"

    def pass_over(self, index: int) -> None:
        position, _ = self._withdraw(index)
        if producer := self._repairs.pop(index, None):
            producer.would_run_again()
        else:
            self.fail_at(position)

    # Outcomes in

    def objection(self, outcome: Outcome) -> str | None:
        assert self._check
        task = self._out[outcome.index]
        try:
            output, _ = collecting.output_of(self._template, task, outcome, self._run_again)
            values = {"attempt": outcome.attempt, "output": task.item if output is None else output}
            if isinstance(output, dict) and self._template.outputs.are_declared:
                values |= output
            return self._check.objection({**self._template.fields(task), **values})
        except Gone:
            return "it opened a file that is no input of the task, and is gone from the store"
        except Exception as error:
            raise self.blame(error, outcome.index)  # noqa: B904

    def all_finished(self, outcomes: Iterable[Outcome]) -> None:
        """Take outcomes. A value that needs only to be unpickled goes on by the shortest way."""
        is_plain = self._template.returns_values and not (self.holds or self.settings.echo)
        out, whole = self._out, self.run.link.whole
        for outcome in outcomes:
            index, result = outcome.index, outcome.result
            if not is_plain or result.cause or self._repairs or type(out[index]) is FlowTask:
                self._finished(outcome)
                continue
            try:
                value = pickle.loads(whole(result.output, _VALUE))
            except Exception:
                self._finished(outcome)  # which says why
                continue
            position, item = self._withdraw(index)
            try:
                if isinstance(value, dict) and isinstance(item, dict):
                    value = merged(item, value)
                self.emit(position, item if value is None else value)
            except Exception as error:
                raise self.blame(error, index)  # noqa: B904

    def _finished(self, outcome: Outcome) -> None:
        position, kept = self._withdraw(outcome.index)
        failed = outcome.result.cause is not None
        try:
            if self._repairs and (producer := self._repairs.pop(outcome.index, None)):
                self._ran_again(producer, None if failed else outcome.result.output)
                return
            if self.settings.echo and not self.run.is_dry:
                for piece in self.run.link.read(outcome.result.output, Stream.STDOUT):
                    show(piece)
            if not failed:
                self._pass_on(position, kept, outcome)
            elif self.settings.on_error == "ignore":
                self.has_ignored_failure = True
            else:
                self.fail_at(position)
        except Exception as error:
            raise self.blame(error, outcome.index)  # noqa: B904

    def _pass_on(self, position: Position, kept: Any, outcome: Outcome) -> None:
        task = kept if type(kept) is FlowTask else None
        item = task.item if task else kept
        output, contents = collecting.output_of(self._template, task, outcome, self._run_again)
        if contents:
            self._take_charge(contents[0].producer)
        if isinstance(output, dict) and isinstance(item, dict):
            item = merged(item, output)
        elif output is not None or self.settings.output is not None:
            item = output
        if self.holds and self._template.returns_values:
            for each in temporary_in(map(content_of, files_in(output))):
                cast(Temporary, each.temporary).givers.add(self)
        if not (task and contents and self.settings.publish):
            self._emit_output(position, item)
            return
        self.run.temporary_files.hold(temporary_in(contents))  # as it may have to wait here
        if read := collecting.reading_before_publishing(self._template, contents):
            self.park_during(read, position, lambda: self._publish_and_emit(task, item, contents))
        else:
            self._publish_and_emit(task, item, contents)

    def _publish_and_emit(self, task: FlowTask, item: Any, contents: Sequence[Produced]) -> None:
        try:
            collecting.publish(self._template, task, item, contents)
        except Gone as gone:
            self.park(gone, task.position, lambda: self._publish_and_emit(task, item, contents))
        else:
            self._emit_output(task.position, item)
            self.run.temporary_files.hold(temporary_in(contents), -1)

    def _emit_output(self, position: Position, item: Any) -> None:
        self.emit(position, item)
        if self.holds:
            self.holds.drop(0, [position])


def _tasks_behind(sources: Sources) -> After:
    """Return the nearest tasks upstream of some items that may have put values in them."""
    found: After = []
    unvisited, seen = list(sources), set(sources)
    for node, position in unvisited:
        if not node.has_values:
            continue
        if isinstance(node, Step):
            found.append((node.name, None if position is None else node.place_of(position)))
            continue
        earlier = () if position is None else node.sources(position)
        if not 0 < len(earlier) <= _MOST_SOURCES:
            earlier = [(each, None) for each in node.inputs]
        unvisited += (each for each in earlier if each not in seen)
        seen.update(earlier)
    return found


def _absolute_paths(values: Iterable[object]) -> Iterator[str]:
    """Yield what may be such in a task's script and arguments, as in a sheet's plain cell."""
    for value in values:
        for text in members_of(value):
            if isinstance(text, str) and "/" in text and "\0" not in text:
                yield from [text] * text.startswith("/")
                yield from _ABSOLUTE_PATH.findall(text) if " " in text else ()
