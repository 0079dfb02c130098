"""Turns a task's success into its output, and has the files in that published."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from swath.flow import calls
from swath.flow.files import content_of
from swath.flow.mistakes import Mistake
from swath.flow.results.contents import Produced, Producer
from swath.flow.results.only_published import publish_temporary
from swath.flow.results.publishing import folder_for, path_from
from swath.flow.results.temporary import temporary_in
from swath.flow.specs.staging import accompanied
from swath.flow.template import Template
from swath.flow.workflow_run import FlowTask
from swath.formats.log import Stream
from swath.model.tasks import Outcome


def output_of(
    template: Template,
    task: FlowTask | None,
    outcome: Outcome,
    run_again: Callable[[FlowTask, Producer], None],
) -> tuple[Any, Sequence[Produced]]:
    """Return a task's output, and the files in it. Only a task with files must be given."""
    run, outputs = template.run, template.outputs
    if template.returns_values:
        data = run.link.whole(outcome.result.output, Stream.VALUE)
        try:
            return calls.unpickled(data, task.names if task else None), ()
        except (AttributeError, ImportError) as error:
            raise Mistake(f"cannot load what it returned: {error}.") from None
    if not outputs.are_declared:
        return None, ()
    text = ""
    if outputs.has_text:
        data = run.link.whole(outcome.result.output, Stream.STDOUT)
        text = data.decode(errors="surrogateescape")
    if not (task and outputs.has_files):
        return outputs.assemble([], {}, text), ()
    producer = Producer(run.link, task.key, outcome)
    matches = producer.matches()
    items = {item.name: item for items in matches for item in items}
    contents = {
        name: Produced(item, producer, run.files, accompanied(name, task.names))
        for name, item in items.items()
    }
    is_stored = any(item.path for item in items.values())
    if is_stored and template.process.settings.temporary:
        producer.is_temporary = True
        run.temporary_files.mark(contents, items)
    if run.has_temporary and (producer.is_temporary or producer.doubtful):
        producer.inputs = temporary_in(map(content_of, task.names))
    if producer.is_temporary or producer.inputs or (producer.doubtful and is_stored):
        producer.repair, producer.contents = partial(run_again, task), list(contents.values())
    return outputs.assemble(matches, contents, text), list(contents.values())


def reading_before_publishing(
    template: Template, contents: Sequence[Produced]
) -> Callable[[], None] | None:
    """Return the slow work, if any, that tells whether a reused task's files are unchanged."""
    links, publisher = template.process.settings.publish_mode == "link", template.run.publisher
    is_suspect = publisher.has_changed_links if links else lambda _: False
    unread = [each for each in contents if each.must_be_read(is_suspect)]

    def read() -> None:
        for content in unread:
            content.compare_bytes(template.run.reading.stopping)

    return read if unread else None


def publish(template: Template, task: FlowTask, item: Any, contents: Sequence[Produced]) -> None:
    """Publish all of a task's files, or none if this raises `Gone`."""
    setting, targets = template.process.settings.publish, []
    for content in contents:
        if callable(setting):
            is_merged = isinstance(item, dict) and isinstance(task.item, dict | None)
            path = path_from(setting, item if is_merged else task.item, content.relative)
        else:
            folder = folder_for(str(setting), template.fields(task), template.constants)
            path = os.path.join(folder, content.relative)
        if path is not None:
            targets.append((content, path))
    run, process = template.run, template.process.name
    link = template.process.settings.publish_mode == "link"
    if any(content.temporary for content, _ in targets):
        publish_temporary(run, targets, process, link=link)
    elif targets:
        outputs = [(each.item(), path) for each, path in targets]
        record = run.link.record_of(contents[0].producer.output_ref)
        run.publisher.publish(outputs, process, record, link=link)
