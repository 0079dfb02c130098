"""The digest of objects that refer to each other, in time that follows their number."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from swath.flow.files import File
from swath.model.tasks import make_key

_ROUNDS = 8  # how far around them the members of a set are compared, to put them in order
_LEVELS_PER_FRAME = 3  # an object, its state and a list in that


class Vertex(NamedTuple):
    own: bytes  # all of one object but the others that it holds
    files: list[File]
    held: list[Any]
    ordered: bool = True


def digest_of_graph(root: Any, describe: Callable[[Any], Vertex]) -> tuple[bytes, list[File]]:
    """Number the objects from the root outwards, and hash each with the numbers of those it holds.

    Raises RecursionError for a chain that is too long for any pickle, as it may have no end.
    """
    vertices: dict[int, Vertex] = {}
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


def _looks(vertices: dict[int, Vertex]) -> dict[int, bytes]:
    """Return a digest of each object's surroundings, which no address or hash seed changes."""
    if all(vertex.ordered for vertex in vertices.values()):
        return {}
    looks = {n: make_key(vertex.own, b"%a" % vertex.files) for n, vertex in vertices.items()}
    for _ in range(_ROUNDS):
        before, looks = looks, {}
        for identity, vertex in vertices.items():
            held = [before[id(each)] for each in vertex.held]
            looks[identity] = make_key(
                before[identity], *(held if vertex.ordered else sorted(held))
            )
    return looks
