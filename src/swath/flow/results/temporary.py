"""Removes the stored files of `temporary` processes as soon as nothing holds them.

An item holds the files in it that a task or a function may yet use (`graph.holds`). A file that may
have to be made again holds its task's inputs in turn, so a chain is made again only once a run.
A file that goes too soon costs time and never a result, since whatever needs it has it made again.
"""

from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from threading import Event

from swath.flow.files import Content
from swath.flow.results.contents import Concatenation, FilePart, Gone, Produced, Producer, Temporary
from swath.formats.spec import Item
from swath.formats.walking import folders_above
from swath.model.tasks import DriverLink


class TemporaryFiles:
    """Counts what holds each temporary file of a run, and has the driver remove the others."""

    def __init__(self) -> None:
        self._unheld: dict[Temporary, None] = {}  # unless they have been held again since
        self._left: Counter[str] = Counter()  # the files that remain in each task's stored folder
        self._published: deque[Produced] = deque()  # by the publisher's threads, and still held
        self.run_ended = Event()

    def mark(self, contents: Mapping[str, Produced], items: Mapping[str, Item]) -> None:
        """Make a task's stored files temporary. One that lies in another goes with that."""
        files: dict[str, Temporary] = {}
        for name in sorted(name for name, item in items.items() if item.path):
            outer = next((files[each] for each in folders_above(name) if each in files), None)
            contents[name].temporary = files[name] = outer or Temporary(name, self.run_ended)

    def add(self, producer: Producer, step: object) -> None:
        """Take charge of the files that a task has made, or made again."""
        items = producer.items()
        for content in producer.contents:
            if (file := content.temporary) and content.relative == file.name:
                item = items[file.name]
                file.givers.add(step)
                checksum = item.checksums.content if item.checksums else 0
                file.stays |= file.is_published and checksum != file.checksum  # for the next run
                file.is_removed, file.checksum = False, checksum
                if item.path:
                    file.copies.append((producer.output_ref, item.path, producer.doubtful))
                    self._left[_home_of(item.path)] += 1
                    self._unheld[file] = None

    def hold(self, contents: Iterable[Produced], change: int = 1) -> None:
        """Count one more holder of each file, or with a `change` of -1 one less."""
        unvisited = [(content, change) for content in contents]
        for content, step in unvisited:
            assert content.temporary
            content.temporary.holders += step
            content.producer.holders += step
            if not content.temporary.holders:
                self._unheld[content.temporary] = None
            unvisited += _changes_for_inputs(content.producer)

    def hold_until_published(self, content: Produced) -> Callable[[], None]:
        """Return what any thread calls once the file has reached its destination."""
        self.hold([content])
        return partial(self._published.append, content)

    def review(self, producer: Producer) -> None:
        """Hold the inputs of a task that is about to run again, or let go once it has."""
        for content, change in _changes_for_inputs(producer):
            self.hold([content], change)

    def note_found(self, inputs: Iterable[Produced]) -> None:
        """Note that a task has found these files, so their own inputs will not be needed."""
        for content in inputs:
            content.producer.was_found = True
            self.review(content.producer)

    def remove_unheld(self, link: DriverLink) -> None:
        """Call this only when no item is on its way from one node to the next."""
        while self._published:
            self.hold([self._published.popleft()], -1)
        unheld, self._unheld = self._unheld, {}
        for file in (each for each in unheld if not (each.holders or each.stays)):
            copies, file.copies, file.is_removed = file.copies, [], True
            for output, path, may_be_gone in copies:
                home = _home_of(path)
                self._left[home] -= 1
                if not self._left[home]:
                    del self._left[home]
                link.remove_stored(output, path if home in self._left else home, may_be_gone)


def temporary_in(contents: Iterable[Content]) -> list[Produced]:
    """Return those that are temporary, also inside parts and joined files."""
    found, unvisited = [], list(contents)
    for content in unvisited:
        if isinstance(content, Produced):
            found += [content] * bool(content.temporary)
        elif isinstance(content, FilePart):
            unvisited.append(content.whole)
        elif isinstance(content, Concatenation):
            unvisited += content.contents
    return found


def require_one_version(inputs: Collection[Content]) -> None:
    """Raise `Gone` for inputs that were made from an earlier version of another, as an index is."""
    made = [each for each in inputs if isinstance(each, Produced)]
    if changed := {each for each in made if each.differs}:
        earlier = dict.fromkeys(each.producer for each in made if each.producer.doubtful)
        if outdated := [each for each in earlier if not changed.isdisjoint(each.inputs)]:
            raise Gone(*outdated)


def _changes_for_inputs(producer: Producer) -> Sequence[tuple[Produced, int]]:
    is_in_doubt = bool(producer.holders and producer.doubtful and not producer.was_found)
    may_run_again = is_in_doubt or producer.is_being_made
    if may_run_again == producer.holds_inputs:
        return ()
    producer.holds_inputs = may_run_again
    return [(content, 1 if may_run_again else -1) for content in producer.inputs]


def _home_of(path: str) -> str:
    return "/".join(path.split("/")[:3])
