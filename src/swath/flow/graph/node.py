"""A node is the running form of a channel.

Items are pushed from node to node as soon as they exist, so they come in any order. Each carries
a *position*, and positions sort in source order. Whatever gathers items sorts them by it.

Everything else is pulled. In each round the nodes `advance`, upstream first, and learn from their
inputs whether more can come, and the *horizon*: the least position that has not come and is not
known to be absent. A failed task is a position that never comes. So one test serves every gather:
it may run when the horizon has passed all that it takes.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from typing import Any

from swath.flow.graph.holds import Fields, Holds, Later
from swath.flow.items import Row
from swath.flow.mistakes import blame
from swath.flow.results.contents import Gone
from swath.flow.workflow_run import WorkflowRun
from swath.model.errors import SwathError

Position = bytes  # a path of counts, none of which in one channel starts with another
Sources = Sequence[tuple["Node", Position | None]]  # of an item; None stands for any position
START: Position = b""
END: Position = b"\xff"
COUNT_BYTES = 5
_MOST_NESTED = 40  # pushes within pushes, which Python's stack must hold


def nth(count: int) -> Position:
    return count.to_bytes(COUNT_BYTES)


class OpenRow(Row):
    """Gives None for any field that it lacks, as an outer join's item must if no partner came."""

    __slots__ = ()

    def __missing__(self, name: str) -> Any:
        return super().__missing__(name) if name in self else None


class Node:
    """Takes items from the nodes that are its inputs, and emits items to its consumers."""

    numbered = False  # its positions are nth(0), nth(1) and so on, with none left out
    reads_files = False  # the user's files among its items are inputs of the run
    added_counts: int | None = None  # to the position of the one item that each of its own is from
    runs_tasks = False
    keeps_items = False  # after `accept`. It then tells its `holds` when it has dealt with them

    def __init__(
        self, run: WorkflowRun, where: str, inputs: Sequence["Node"], *details: Any
    ) -> None:
        self.run = run
        self.where = where  # the user's line, and the operator or process
        self.inputs = inputs
        self.consumers: list[tuple[Node, int]] = []
        self.closed = False
        self.is_left_out = False  # by --until, so it only keeps temporary files for a later run
        self.horizon = START
        self.has_ignored_failure = False  # so an item is missing
        self.exact = False  # the horizon matters even before it closes
        self._failed_at = END
        self._parked: list[Position] = []  # items that wait for a file to be read, or made again
        self.depth: int = max((node.depth + 1 for node in inputs), default=0)
        self.tier = self.depth // _MOST_NESTED  # an item for another tier waits for `advance`
        self.fields: Sequence[str] = ()  # those that its items are known to have, before any comes
        self.lacks_fields = False  # an outer join could not tell which fields to fill with None
        self.has_values: bool = any(node.has_values for node in inputs)  # from tasks, not in files
        self._held: deque[tuple[Node, int, Position, Any]] = deque()  # emitted, and not yet pushed
        for port, node in enumerate(inputs):
            node.consumers.append((self, port))
        self.holds = Holds(self) if any(node.gives_temporary for node in inputs) else None
        self.gives_temporary: bool = bool(self.holds)  # its items may have temporary files
        self.set_up(*details)

    def set_up(self, *details: Any, **_: Any) -> None:
        """Take what the user gave the operator or process, and make this kind of node's state."""

    def accept(self, port: int, position: Position, item: Any) -> None:
        """Deal with an item. If this raises `Gone`, it is called again when the file is back."""
        raise NotImplementedError

    def proceed(self) -> None:
        """Emit what the inputs' progress allows."""

    def is_busy(self) -> bool:
        """Say whether the node may emit more, even though its inputs have closed."""
        return False

    def least_ahead(self) -> Position:
        """Return the horizon, as far as the inputs and this node's own waiting items set it."""
        return self.inputs[0].horizon

    def sources(self, position: Position) -> Sources:
        """Return the items of its inputs that went into one of its own, if it `has_values`."""
        if self.added_counts is None:
            return [(node, None) for node in self.inputs]
        return [(self.inputs[0], position[: len(position) - self.added_counts * COUNT_BYTES])]

    def fields_used(self, fields: Fields, later: Later) -> Fields:
        """Return those of an item's fields whose files this node, or a later one, may use."""
        return fields

    def let_go(self, port: int, positions: Iterable[Position] | None = None) -> None:
        """Say that these items have been dealt with, or all that came by the port."""
        if self.holds:
            self.holds.drop(port, positions)

    def emit(self, position: Position, item: Any) -> None:
        for node, port in self.consumers:
            # So that a function which changes its item does not change a neighbour's.
            is_shared = type(item) in _MUTABLE and (node, port) != self.consumers[-1]
            own = _copy(item) if is_shared else item
            if self.lacks_fields:
                node.lacks_fields = True
            if node.tier == self.tier:
                node.receive(port, position, own)
            else:
                self._held.append((node, port, position, own))

    def receive(self, port: int, position: Position, item: Any) -> None:
        if holds := self.holds:
            holds.add(port, position, item)
        if self.is_left_out:
            return
        try:
            self.accept(port, position, item)
            if holds and not self.keeps_items:
                holds.drop(port, [position])
        except Gone as gone:
            self.park(gone, position, lambda: self.receive(port, position, item))
        except (Exception, SystemExit) as error:
            raise self.blame(error)  # noqa: B904 - it has its cause

    def advance(self) -> None:
        if self.closed:
            return
        self.has_ignored_failure |= any(node.has_ignored_failure for node in self.inputs)
        try:
            self.proceed()
        except Exception as error:
            raise self.blame(error)  # noqa: B904
        while self._held:
            node, port, position, item = self._held.popleft()
            node.receive(port, position, item)
        self.closed = self.inputs_closed() and not self._parked and not self.is_busy()
        if self.closed or self.exact:
            self.horizon = min(self.least_ahead(), self._failed_at, *self._parked)
        if self.holds and self.is_whole():
            self.holds.drop_at_end()

    def inputs_closed(self) -> bool:
        return all(node.closed for node in self.inputs)

    def is_whole(self) -> bool:
        """Say whether the node has closed, and no failure that counts kept an item from it."""
        return self.closed and self.horizon == END

    def inputs_whole(self) -> bool:
        return all(node.is_whole() for node in self.inputs)

    def need_exact_horizon(self) -> None:
        nodes = [self]
        for node in nodes:
            if not node.exact:
                node.exact = True
                nodes += node.inputs

    def fail_at(self, position: Position) -> None:
        self._failed_at = min(self._failed_at, position)

    def withhold(self, what: str) -> None:
        if not self.run.is_dry:
            self.run.say(f"{self.where} holds back {what}, since a task before it failed.")

    def park(
        self,
        gone: Gone,
        position: Position,
        again: Callable[[], None],
        give_up: Callable[[], None] | None = None,
    ) -> None:
        """Have a lost file made again. Then call `again`, or `give_up` if its task failed."""

        def resume(is_back: bool) -> None:
            self._parked.remove(position)
            if is_back:
                again()
            elif give_up:
                give_up()
            else:
                self.fail_at(position)

        self._parked.append(position)
        gone.make_again(resume)

    def park_during(
        self, work: Callable[[], None], position: Position, then: Callable[[], None]
    ) -> None:
        """Have slow work done beside the driver's loop, and call `then` after it."""

        def resume() -> None:
            self._parked.remove(position)
            try:
                then()
            except Exception as error:
                raise self.blame(error)  # noqa: B904

        self._parked.append(position)
        self.run.reading.start(work, resume)

    def blame(self, error: BaseException, index: int | None = None) -> BaseException:
        """Add this node's line to an error, unless it has a line or comes from `| head`."""
        if isinstance(error, SwathError | BrokenPipeError):
            return error
        return blame(error, self.where if index is None else f"{self.where}[{index}]")


_MUTABLE = {dict, list, Row, OpenRow}


def _copy(item: Any) -> Any:
    return type(item)(item) if isinstance(item, Row) else copy(item)
