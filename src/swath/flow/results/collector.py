"""Turns a task's success into its output, and keeps what is needed to make its files again."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from swath.flow import calls
from swath.flow.files import file_of
from swath.flow.mistakes import Mistake
from swath.flow.results.contents import Produced
from swath.flow.results.destinations import folder_for, path_from
from swath.flow.specs.staging import accompanied
from swath.flow.template import Template
from swath.flow.workflow_run import FlowTask, WorkflowRun
from swath.formats import spec
from swath.formats.log import Stream
from swath.formats.spec import Item
from swath.model.tasks import Outcome


class OutputCollector:
    """Reads the outputs of one process's tasks from their records, and has them published."""

    def __init__(
        self, run: WorkflowRun, template: Template, run_again: Callable[["Origin", FlowTask], None]
    ) -> None:
        self.run_again = run_again
        self._run = run
        self._template = template

    def output(self, task: FlowTask | None, outcome: Outcome) -> tuple[Any, Sequence[Produced]]:
        """Return a task's output, and the files in it. Only a task with files must be given."""
        outputs, output_ref = self._template.outputs, outcome.result.output
        if self._template.returns_values:
            data = b"".join(self._run.link.read(output_ref, Stream.VALUE))
            try:
                return calls.unpickled(data, task.names if task else None), ()
            except (AttributeError, ImportError) as error:
                raise Mistake(f"cannot load what it returned: {error}.") from None
        if not outputs.are_declared:
            return None, ()
        text = ""
        if outputs.has_text:
            text = self._read(output_ref, Stream.STDOUT).decode(errors="surrogateescape")
        if not (task and outputs.has_files):
            return outputs.assemble((), text), ()
        matches = self.matches(output_ref)
        items = {item.name: item for items in matches for item in items}
        origin = Origin(self, task.key, outcome)
        contents = {
            name: Produced(item, origin, self._run.files, accompanied(name, task.names))
            for name, item in items.items()
        }
        stored = next((item for item in items.values() if item.path), None)
        if outcome.reused and stored:
            task.lineage = stored.lineage
            origin.task, origin.contents = task, list(contents.values())
        files = [[(item.name, file_of(contents[item.name])) for item in each] for each in matches]
        return outputs.assemble(files, text), list(contents.values())

    def publish(self, task: FlowTask, item: Any, contents: Sequence[Produced]) -> None:
        """Publish all of a task's files, or none if this raises `Gone`."""
        template, targets = self._template, []
        publish = template.process.settings.publish
        for content in contents:
            if callable(publish):
                is_merged = isinstance(item, dict) and isinstance(task.item, dict | None)
                path = path_from(publish, item if is_merged else task.item, content.relative)
            else:
                folder = folder_for(str(publish), template.fields(task), template.constants)
                path = os.path.join(folder, content.relative)
            if path is not None:
                targets.append((content.item(), path))
        self._run.publisher.publish(targets, template.process.name)

    def matches(self, output_ref: int) -> list[list[Item]]:
        return spec.decode_outputs(self._read(output_ref, Stream.FILES))

    def _read(self, output_ref: int, stream: Stream) -> bytes:
        return b"".join(self._run.link.read(output_ref, stream))


class Origin:
    """Is the `Producer` of one task's files, and has the task run again if they are lost."""

    __slots__ = ("_collector", "_output_ref", "_waiting", "contents", "doubtful", "key", "task")

    def __init__(self, collector: OutputCollector, key: bytes, outcome: Outcome) -> None:
        self.key = key
        self.doubtful = outcome.reused
        self.task: FlowTask | None = None  # only while there is doubt, as are the contents
        self.contents: Sequence[Produced] = ()
        self._collector = collector
        self._output_ref = outcome.result.output
        self._waiting: Sequence[Callable[[bool], None]] = ()

    def items(self) -> Mapping[str, Item]:
        return {
            item.name: item for items in self._collector.matches(self._output_ref) for item in items
        }

    def run_again(self, then: Callable[[bool], None]) -> None:
        if not self.task:  # that has failed already
            then(False)
            return
        self._waiting = [*self._waiting, then]
        if len(self._waiting) == 1:
            self._collector.run_again(self, self.task)

    def ran_again(self, output_ref: int | None) -> None:
        """Take the files of the task's new attempt, or None if that failed."""
        waiting, self._waiting, self.task = self._waiting, (), None
        if output_ref is not None:
            self._output_ref, self.doubtful = output_ref, False
            items = self.items()
            for content in self.contents:
                if content.relative not in items:
                    raise Mistake(
                        f"{content.relative} was lost or changed in the store, and running its "
                        "task again gave other names. Run with --fresh."
                    )
                content.renew(items[content.relative])
        for then in waiting:
            then(output_ref is not None)
