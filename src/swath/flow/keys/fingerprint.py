"""Gives a value or a function a digest that is the same in every run, until the value changes.

A pickle would not do. It varies with hash seeds, object identity and line numbers.

Most values are hashed as a tree, by `tree_walk`. Where that would take too long, or the code can
tell which objects are shared, they are hashed here as a graph, in time that follows their number.
"""

import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from hashlib import blake2b
from types import FunctionType
from typing import Any, NamedTuple

from swath.flow.files import File
from swath.flow.keys.tree_walk import LEAVES, Fingerprint, Tangled, TreeWalk, WalkCache
from swath.flow.mistakes import Mistake, brief
from swath.model.tasks import make_key

_ROUNDS = 8  # how far around them the members of a set are compared, to put them in order
_LEVELS_PER_FRAME = 3  # an object, its state and a list in that


class Fingerprints(WalkCache):
    """Takes the fingerprints of one process's values in one run."""

    def of(self, value: Any, details: int) -> Fingerprint:
        with suppress(Tangled, RecursionError):
            return TreeWalk(self, details, inside_definition=False).through(value)
        try:
            return _GraphWalk(self, details).through(value)
        except RecursionError:
            raise Mistake(f"{brief(value)} is nested too deeply to be pickled.") from None


class _Vertex(NamedTuple):
    """Describes one object of a graph, and lists the objects that it holds."""

    own: bytes  # all of one object but the others that it holds
    files: list[File]
    held: list[Any]
    ordered: bool = True


class _GraphWalk(TreeWalk):
    """Describes one object at a time, and only lists the objects that it holds."""

    def __init__(self, cache: WalkCache, details: int) -> None:
        super().__init__(cache, details, inside_definition=True)
        self._held: list[Any] = []

    def through(self, value: Any) -> Fingerprint:
        return Fingerprint(*_digest_of_graph([value], self._describe), frozenset(self.clues))

    def _describe(self, value: Any) -> _Vertex:
        own = blake2b(digest_size=16)
        self._write, self.files, self._held = own.update, [], []
        if isinstance(value, _Members):
            return _Vertex(b"e", [], [[each] for each in value.members], ordered=False)
        if isinstance(value, type):
            self._add_class(value)
        elif isinstance(value, FunctionType):
            self._add_function(value)
        else:
            self._add_composite(value)
        return _Vertex(own.digest(), self.files, self._held)

    def add(self, value: Any) -> None:
        if type(value) in LEAVES or isinstance(value, File | type | FunctionType):
            super().add(value)
        else:
            self._add_local_definition(value)

    def _add_local_definition(self, value: Any) -> None:
        self._write(b"@")
        self._held.append(value)

    def _add_set(self, members: set[Any] | frozenset[Any]) -> None:
        self._add_local_definition(_Members(members))

    def _is_plain(self, value: Any) -> bool:
        return False


class _Members(NamedTuple):
    """Stands in a graph for the members of a set, which have no order."""

    members: Iterable[Any]


def _digest_of_graph(root: Any, describe: Callable[[Any], _Vertex]) -> tuple[bytes, list[File]]:
    """Number the objects from the root outwards, and hash each with the numbers of those it holds.

    Raises RecursionError for a chain that is too long for any pickle, as it may have no end.
    """
    vertices: dict[int, _Vertex] = {}
    level = [root]
    for _ in range(_LEVELS_PER_FRAME * sys.getrecursionlimit()):
        new = {id(each): each for each in level if id(each) not in vertices}
        vertices.update((identity, describe(each)) for identity, each in new.items())
        if not (level := [each for identity in new for each in vertices[identity].held]):
            break
    else:
        raise RecursionError
    looks = _looks(vertices)
    order, numbers = [id(root)], {id(root): 0}
    parts: list[bytes] = []
    files: list[File] = []
    for vertex in map(vertices.__getitem__, order):
        held = list(map(id, vertex.held))
        if not vertex.ordered:
            held.sort(key=lambda each: (numbers.get(each, len(vertices)), looks[each]))
        for each in held:
            if each not in numbers:
                numbers[each] = len(order)
                order.append(each)
        parts += vertex.own, b"%a" % [numbers[each] for each in held]
        files += vertex.files
    return make_key(*parts), files


def _looks(vertices: dict[int, _Vertex]) -> dict[int, bytes]:
    """Return a digest of each object's surroundings, which no address or hash seed changes."""
    if all(vertex.ordered for vertex in vertices.values()):
        return {}
    looks = {n: make_key(vertex.own, b"%a" % vertex.files) for n, vertex in vertices.items()}
    for _ in range(_ROUNDS):
        before, looks = looks, {}
        for identity, vertex in vertices.items():
            held = [before[id(each)] for each in vertex.held]
            around = held if vertex.ordered else sorted(held)
            looks[identity] = make_key(before[identity], *around)
    return looks
