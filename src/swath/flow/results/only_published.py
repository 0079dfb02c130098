"""Publishes temporary outputs, and knows their copies once the store has no file to compare."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

from swath.flow.results.contents import Produced
from swath.flow.results.deliveries import Delivery
from swath.flow.results.publishing import Afterwards
from swath.flow.workflow_run import WorkflowRun
from swath.formats.ownership import resolved
from swath.formats.spec import Item
from swath.formats.walking import below
from swath.model.tasks import Published, StoredFiles, make_key

# Among the published files, a place that starts so is a note on one version of a temporary output.
# Its version has, in JSON, the size and version of each file that the output brought.
_NOTE = "temporary:"


def publish_temporary(
    run: WorkflowRun, targets: Sequence[tuple[Produced, str]], process: str, *, link: bool
) -> None:
    """Publish a task's files, but for temporary ones that still are. It may raise `Gone`."""
    items = targets[0][0].producer.items()
    places = run.publisher.destinations({each.relative: path for each, path in targets})
    own = [(each, path) for each, path in targets if each.relative in places]
    copies = {
        each: _Copy(each, items[each.relative], run.files) for each, _ in own if each.temporary
    }
    intact = {each: copies[each].places_if_intact(places[each.relative]) for each in copies}
    outputs = [(each.item(), path) for each, path in own if not intact.get(each)]
    afterwards: dict[str, Afterwards] = {}
    for content, copy in copies.items():
        assert content.temporary
        content.temporary.is_published = True
        if intact[content]:
            run.publisher.claim(intact[content], process)
        else:
            release = run.temporary_files.hold_until_published(content)
            afterwards[content.relative] = partial(copy.note, release)
    record = run.link.record_of(targets[0][0].producer.output_ref)
    run.publisher.publish(outputs, process, record, link=link, afterwards=afterwards)


class _Copy:
    """Stands for the copy of a temporary output at its destination."""

    def __init__(self, content: Produced, item: Item, files: StoredFiles) -> None:
        version = b"%d" % (item.checksums.content if item.checksums else 0)
        self._note = _NOTE + make_key(content.identity({}), version).hex()
        self._files = files

    def places_if_intact(self, target: str) -> list[str]:
        """Return the places of the output and its files, or none if any has changed."""
        if not (note := self._files.published.at(self._note)):
            return []
        states: Mapping[str, list[int | str]] = json.loads(note.version)
        with suppress(OSError):
            now = self._files.listing(target)
            # A link in the destination may have led a file elsewhere.
            found = (
                now.get(name) or self._files.listing(below(target, name))[""] for name in states
            )
            if [[each.size, each.version] for each in found] == list(states.values()):
                return [below(resolved(target), name) for name in {"": 0, **states}]
        return []

    def note(self, then: Callable[[], None], delivery: Delivery) -> None:
        """Remember what a delivery has left, and call `then`. Any thread may."""
        states = {
            "" if place == delivery.root else place.removeprefix(f"{delivery.root}/"): state
            for place, state in delivery.states.items()
        }
        self._files.published.add(self._note, Published(self._note, "", 0, json.dumps(states)))
        then()
