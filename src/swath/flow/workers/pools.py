"""Lets the process pools inside a call find the functions and classes that travelled with it.

`multiprocessing` pickles those by name, and a worker has no script to look a name up in. So each
is put in its module as it is unpickled. A forked child inherits that. A spawned one, which would
run the script again, unpickles the same bytes again. Workers import this module.
"""

import pickle
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, TypeVar

_T = TypeVar("_T")


# A function or class that was unpickled, after the module and name that it has in the driver.
NamedValue = tuple[str, str, Any]

_new: list[NamedValue] = []  # unpickled, and not yet in their modules
_lasting: list[NamedValue] = []  # the program's
_published: list[NamedValue] = []  # the latest call's
_program = b""
_call: tuple[Any, ...] = ()  # the arguments of the latest `load_call`


def define(module: str, name: str, make: Callable[..., _T], parts: tuple[Any, ...]) -> _T:
    """Make a function or class that has this name in the driver. Pickles call this."""
    _new.append((module, name, value := make(*parts)))
    return value


def remember(load: Callable[[bytes], _T], data: bytes) -> tuple[_T, list[NamedValue]]:
    """Load what later calls will use too, and return it with its definitions, for `recall`."""
    before = len(_new)
    value, definitions = load(data), _new[before:]
    del _new[before:]
    return value, definitions


def recall(value: _T, definitions: list[NamedValue]) -> _T:
    _new.extend(definitions)
    return value


def publish_scope(module: str, scope: dict[str, Any]) -> None:
    vars(sys.modules.setdefault(module, ModuleType(module))).update(scope)
    _published.clear()  # since some of them may be replaced


def keep_definitions() -> None:
    """Say that those so far are the program's, which every call has."""
    _lasting[:] = _new
    _publish()


def hand_down_program(program: bytes) -> None:
    """Have each spawned child load this pickle, and the call that spawned it."""
    global _program
    _program = program
    sys.modules["__main__"].__spec__ = ModuleSpec(_MainName("__main__"), None)


def load_call(load: Callable[..., _T], *arguments: Any) -> _T:
    """Unpickle a call by `load(*arguments)`."""
    global _call
    _call = load, *arguments
    loaded = load(*arguments)
    if _new and _new != _published:
        _publish()
    _new.clear()
    return loaded


def _publish() -> None:
    named: dict[tuple[str, str], Any] = {}
    for module, name, value in (*_lasting, *_new):
        # The function and the arguments can each bring a copy, and both need a name.
        while named.setdefault((module, name), value) is not value:
            name += "_"
        value.__qualname__ = name
        publish_scope(module, {name: value})
    _published[:] = _new
    _new.clear()


class _MainName(str):
    """Names the main module, and makes a spawned child load the call as it unpickles that name.

    The name is the first thing that such a child is sent.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        load, *arguments = _call or (None,)
        # A method is looked up on the child's own program.
        how = load.__name__ if hasattr(load, "__self__") else load
        return _begin_child, (sys.path, _program, how, arguments)


def _begin_child(path: list[str], program: bytes, how: Any, arguments: list[Any]) -> str:
    sys.path[:] = path
    loaded = pickle.loads(program)
    hand_down_program(program)
    if how:
        load_call(getattr(loaded, how) if isinstance(how, str) else how, *arguments)
    return "__main__"
