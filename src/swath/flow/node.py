"""The running form of a channel.

Items are pushed from node to node as soon as they exist, so they come in any order. Each carries
a *position*, and positions sort in source order. Whatever gathers items sorts them by it.

Everything else is pulled. In each round the nodes `advance`, upstream first, and learn from their
inputs whether more can come, and the *horizon*: the least position that has not come and is not
known to be absent. A failed task is a position that never comes. So one test serves every gather:
it may run when the horizon has passed all that it takes.
"""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

from swath.flow.contents import Gone
from swath.flow.files import Content
from swath.flow.items import Row
from swath.flow.mistakes import blame
from swath.flow.modules import Modules
from swath.flow.publishing import Publisher
from swath.flow.stamps import Stamps
from swath.model.configuration import Configuration
from swath.model.errors import SwathError
from swath.model.tasks import Link, StoredFiles

Position = bytes  # a path of counts, none of which in one channel starts with another
START: Position = b""
END: Position = b"\xff"


def nth(count: int) -> Position:
    return count.to_bytes(5)


@dataclass
class Scene:
    """What the nodes of one run share."""

    configuration: Configuration
    reuse: bool
    files: StoredFiles
    stamps: Stamps
    modules: Modules
    publisher: Publisher
    say: Callable[[str], None]
    show: Callable[[bytes], None]  # on standard output
    link: Link

    def identity(self, content: Content) -> bytes:
        return content.identity(self.stamps)


class Node:
    numbered = False  # its positions are nth(0), nth(1) and so on, with none left out

    def __init__(self, scene: Scene, where: str, inputs: Sequence["Node"]) -> None:
        self.scene = scene
        self.where = where  # the user's line, and the operator or process
        self.inputs = inputs
        self.consumers: list[tuple[Node, int]] = []
        self.closed = False
        self.horizon = START
        self.thinned = False  # an item is missing since its task failed and that was ignored
        self.exact = False  # the horizon matters even before it closes
        self._failed_at = END
        self._parked: list[Position] = []  # items that wait for a file to be made again
        for port, node in enumerate(inputs):
            node.consumers.append((self, port))

    def accept(self, port: int, position: Position, item: Any) -> None:
        """Deal with an item. If this raises `Gone`, it is called again when the file is back."""
        raise NotImplementedError

    def proceed(self) -> None:
        """Emit what the inputs' progress allows."""

    def is_busy(self) -> bool:
        """Whether it may emit more, even though its inputs have closed."""
        return False

    def least_ahead(self) -> Position:
        """The horizon, as far as the inputs and this node's own waiting items set it."""
        return self.inputs[0].horizon

    def emit(self, position: Position, item: Any) -> None:
        last = self.consumers[-1] if self.consumers else None
        for consumer in self.consumers:
            # So that a function which changes its item does not change a neighbour's.
            own = item if consumer is last or type(item) not in _MUTABLE else _copy(item)
            consumer[0].receive(consumer[1], position, own)

    def receive(self, port: int, position: Position, item: Any) -> None:
        try:
            self.accept(port, position, item)
        except Gone as gone:
            self.park(gone, position, lambda: self.receive(port, position, item))
        except (Exception, SystemExit) as error:
            raise self.blame(error)  # noqa: B904 - it has its cause

    def advance(self) -> None:
        if self.closed:
            return
        self.thinned |= any(node.thinned for node in self.inputs)
        try:
            self.proceed()
        except Exception as error:
            raise self.blame(error)  # noqa: B904
        self.closed = self.inputs_closed() and not self._parked and not self.is_busy()
        if self.closed or self.exact:
            self.horizon = min(self.least_ahead(), self._failed_at, *self._parked)

    def inputs_closed(self) -> bool:
        return all(node.closed for node in self.inputs)

    def is_whole(self) -> bool:
        """Whether it has closed, and no failure that counts kept an item from it."""
        return self.closed and self.horizon == END

    def inputs_whole(self) -> bool:
        return all(node.is_whole() for node in self.inputs)

    def need_exact_horizon(self) -> None:
        if not self.exact:
            self.exact = True
            for node in self.inputs:
                node.need_exact_horizon()

    def fail_at(self, position: Position) -> None:
        self._failed_at = min(self._failed_at, position)

    def withhold(self, what: str) -> None:
        self.scene.say(f"{self.where} holds back {what}, since a task before it failed.")

    def park(
        self,
        gone: Gone,
        position: Position,
        again: Callable[[], None],
        give_up: Callable[[], None] | None = None,
    ) -> None:
        def resume(is_back: bool) -> None:
            self._parked.remove(position)
            if is_back:
                again()
            elif give_up:
                give_up()
            else:
                self.fail_at(position)

        self._parked.append(position)
        gone.producer.run_again(resume)

    def blame(self, error: BaseException, detail: str = "") -> BaseException:
        """An error from further downstream has been blamed already, and `| head` is no error."""
        return (
            error
            if isinstance(error, SwathError | BrokenPipeError)
            else blame(error, self.where + detail)
        )


_MUTABLE = (dict, list, Row)


def _copy(item: Any) -> Any:
    return Row(item) if type(item) is Row else copy(item)
