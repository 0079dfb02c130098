"""The workflows whose results the kept store of Python tasks holds. Do not change them."""

import abc
import collections
import contextlib
import dataclasses
import datetime
import enum
import functools
import logging
import os
import re
import time
import types
import typing
from pathlib import Path

import toolbox.sums
from toolbox.sums import Scale, double

import swath

TABLE = {"names": {"a", "b", "c"}, "pattern": re.compile("x+"), "day": datetime.date(2020, 1, 2)}
FROZEN = types.MappingProxyType({"depth": 3})
NOT_THERE = Path("/nonexistent/cache")
log = logging.getLogger("kept")


class Mode(enum.Enum):
    FAST = "fast"
    SLOW = "slow"


class Pair(typing.NamedTuple):
    left: int
    right: int


@dataclasses.dataclass
class Summary:
    """What a task found in a file."""

    file: swath.File
    lines: int = 0
    notes: list[str] = dataclasses.field(default_factory=list)


class Shape(abc.ABC):
    @abc.abstractmethod
    def area(self): ...


class Square(Shape):
    sides = 4

    def __init__(self, side):
        self.side = side

    def area(self):
        return self.side**2

    @property
    def around(self):
        return self.sides * self.side

    @classmethod
    def unit(cls):
        return cls(1)


class Passing:
    def __init__(self, function):
        functools.update_wrapper(self, function)
        self.function = function

    def __call__(self, *args):
        return self.function(*args)


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        log.info("called")
        return function(*args, **kwargs)

    return wrapper


@logged
def times(x: int, factor: int = 2) -> int:
    """Multiply."""
    return x * factor


@Passing
def negative(x):
    return -x


@functools.cache
def factorial(n):
    return n * factorial(n - 1) if n else 1


@contextlib.contextmanager
def seven():
    yield 7


def adder(amount):
    return lambda x: x + amount


triple, add_five = functools.partial(times, factor=3), adder(5)


@swath.python
def functions(x: int):
    with seven() as number:
        return [times(x), triple(x), add_five(x), factorial(x), negative(x), number]


@swath.python
def classes(shape, measure, mode: Mode = Mode.FAST):
    return Pair(shape.area() + Square.unit().around, measure()), mode


@swath.python
def modules(x, scale):
    from toolbox import units

    return toolbox.sums.shift(x) + double(x) + units.BASE * scale.factor


@swath.python
def values(options: dict, shared, **rest):
    return [*options, len(shared), len(TABLE["names"]), FROZEN["depth"], NOT_THERE.name, *rest]


@swath.python
def public_names():
    named = [swath.File, swath.Channel, swath.Process, swath.SwathError, swath.Executor, swath.Run]
    named += [swath.Report, swath.Failure]
    return len(named)


@swath.python
def takes_public_names(named):
    return len(named)


@swath.shell(output={"text": "lines.txt", "absent": swath.optional("no"), "said": swath.STDOUT})
def make(count: int, options: dict):
    return 'seq "$count" > lines.txt; echo "${options[rate]}"'


@swath.python
def summarise(text: swath.File, absent, said):
    return Summary(text, len(text.read_text().splitlines()), [absent, said])


@swath.python(output="copy.txt", env={"WORD": "kept"}, check=lambda copy: copy.read_text())
def copy(text: Path):
    Path("copy.txt").write_text(os.environ["WORD"] + text.read_text())


def main():
    row = [1, 2.5, None, b"x"]
    shared = [row, row, collections.OrderedDict(a=row), collections.deque(row), frozenset("ab")]
    named = [getattr(swath, name) for name in PUBLIC] + [functions]
    made = make(swath.Channel([3]), options={"rate": 2, "epochs": 5})
    return [
        (swath.Channel([3, 4]) | functions).view(),
        classes(shape=Square(2), measure=Square(3).area).view(),
        modules(x=1, scale=Scale(2)).view(),
        (swath.Channel([{"options": {"b": 1, "a": 2}, "shared": shared, "z": 0}]) | values).view(),
        public_names().view(),
        takes_public_names(named=named).view(),
        (made | summarise).view(lambda s: (type(s) is Summary, s.file.read_text(), s.notes)),
        (made | copy).view(lambda file: file.read_text().split()),
    ]


PUBLIC = ("STDOUT", "Channel", "Executor", "Failure", "File", "Process", "Report", "Run")
PUBLIC += ("SwathError", "attach", "optional", "python", "run", "shell", "submit")


@swath.python
def gated(n, text: swath.File):
    while n and not os.path.exists(os.environ.get("GATE", "/")):
        time.sleep(0.05)
    return Summary(text, factorial(n + 2))


def killed():
    text = make(count=2, options={"rate": 1}).map(lambda made: made["text"])
    return gated(swath.Channel([0, 1]), text=text).view(lambda s: (s.lines, s.file.read_text()))
