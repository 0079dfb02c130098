"""`map` prints in order, and forgets the tasks that it has printed."""

import tracemalloc
from random import Random
from types import SimpleNamespace

import pytest

from swath.commands.map.source import MapSource
from swath.commands.map.values import from_count
from swath.commands.printer import Printer
from swath.model.configuration import Configuration
from swath.model.tasks import Outcome, Result


def started(count, *, ordered=True):
    values = from_count(count)
    source = MapSource(
        "echo", values, Configuration(), "/", resume=False, ordered=ordered, prints=False
    )
    source.start(SimpleNamespace(wake=None))
    return source


def finish(source, task):
    source.finished(Outcome("map", task.index, Result(None, output=task.index), 1))


@pytest.mark.parametrize("seed", range(20))
def test_outputs_come_in_order_also_behind_tasks_that_never_end(monkeypatch, seed):
    random, printed, out = Random(seed), [], []
    monkeypatch.setattr(Printer, "print", lambda _, output: printed.append(output))
    source = started(300)
    while tasks := source.take(random.randint(1, 20)):
        out += tasks
        random.shuffle(out)
        for _ in range(random.randint(0, len(out))):
            finish(source, out.pop())
        unfinished = {task.index for task in out}
        assert printed == list(range(min(unfinished, default=tasks[-1].index + 1)))
    assert source.is_done() == (not out)
    source.print_the_rest()
    assert printed == [n for n in range(300) if n not in unfinished]


@pytest.mark.parametrize("ordered", [True, False])
def test_memory_does_not_grow_with_the_tasks_that_are_printed(monkeypatch, ordered):
    monkeypatch.setattr(Printer, "print", lambda _, output: None)
    source, held = started(10**9, ordered=ordered), []
    tracemalloc.start()
    try:
        for _ in range(200):
            for task in reversed(source.take(100)):
                finish(source, task)
            held.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert held[-1] - held[99] < 20_000  # two bytes a task
