"""Which tasks an origin names as having given values to a task."""

import pytest

import swath
from swath.model.origins import unpack
from tests.support.bench import Bench


@swath.python
def first(n):
    return {"id": n, "odd": n % 2, "list": [n, n]}


@swath.python
def other(n):
    return {"id": n}


@swath.python
def last(item):
    return None


def firsts():
    return first(swath.Channel([0, 1, 2]))


def others():
    return other(swath.Channel([2, 1, 0]))


def tasks_behind(channel):
    """Return for each task of `last` the tasks that its origin names, as in `first0`."""
    bench, names, found = Bench(last(channel.map(lambda item: [item]))), {}, []
    while not bench.source.is_done():
        for task in bench.take():
            name = task.process.name
            names |= {(name, task.place): f"{name}{task.index}", (name, None): name}
            if name == "last":
                (origin,) = unpack(bench.source.origins([task]).tasks)
                found.append(" ".join(sorted(names[each] for each in origin.after)))
            bench.end(task)
    return sorted(found)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda: swath.Channel([1]), [""]),
        (lambda: firsts().filter(lambda item: item["id"]), ["first1", "first2"]),
        (lambda: firsts().flatten("list"), sorted(["first0", "first1", "first2"] * 2)),
        (lambda: firsts().collect(), ["first"]),
        (lambda: firsts().batch(2), ["first0 first1", "first2"]),
        (lambda: firsts().group_by("odd"), ["first0 first2", "first1"]),
        (
            lambda: firsts().join(others(), "id"),
            ["first0 other2", "first1 other1", "first2 other0"],
        ),
        (lambda: swath.Channel([7]).mix(firsts()), ["", "first0", "first1", "first2"]),
        (
            lambda: firsts().product(others().collect()),
            ["first0 other", "first1 other", "first2 other"],
        ),
    ],
)
def test_values_are_traced_through_operators(here, build, expected):
    assert tasks_behind(build()) == expected
