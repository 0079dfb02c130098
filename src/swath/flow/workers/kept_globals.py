"""Gives the globals that an initializer has set to the functions that are unpickled after it.

A function of a script travels with its own copy of the globals that it names. So without this, what
an initializer assigned would be seen by no call. Workers import this module.
"""

import dis
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

_UNCHANGING = (int, float, str, bytes, type(None), type, FunctionType, ModuleType)
_ABSENT = object()

_is_watching = False
_functions: list[FunctionType] = []  # unpickled for the initializer, or for the latest call
_kept: dict[str, Any] = {}


def set_up(set_state: Callable[..., None], function: FunctionType, state: Any) -> None:
    """Give a travelled function its globals, with the kept ones over them. Pickles call this."""
    set_state(function, state)
    if _is_watching:
        function.__globals__.update(_kept)
        _functions.append(function)


def initialize(load: Callable[[], Callable[[], object]]) -> None:
    """Load and call an initializer, and keep the globals that it assigns or may have changed."""
    global _is_watching
    _is_watching = True
    initializer = load()
    before = [(scope, dict(scope)) for scope in _scopes()]
    assigned = {
        step.argval
        for function in _functions
        for step in dis.get_instructions(function)
        if step.opname == "STORE_GLOBAL"
    }
    initializer()
    for scope, earlier in before:
        for name, value in scope.items():
            is_new = name in assigned or value is not earlier.get(name, _ABSENT)
            if (is_new or not isinstance(value, _UNCHANGING)) and not name.startswith("__"):
                _kept[name] = value
    _functions.clear()


def note_assignments() -> None:
    """Keep for the next call what the latest one has assigned to the kept globals."""
    _kept.update(
        [
            (name, scope[name])
            for scope in _scopes()
            for name, value in _kept.items()
            if scope.get(name, value) is not value
        ]
    )
    _functions.clear()


def _scopes() -> list[dict[str, Any]]:
    return list({id(each.__globals__): each.__globals__ for each in _functions}.values())
