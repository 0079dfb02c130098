"""Calls a task's function so that its body runs, or else raises.

Calling an `async def` or a generator function only makes an object. Workers import this module.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from types import AsyncGeneratorType, CoroutineType, FrameType, GeneratorType
from typing import Any

_LAZY_CODE = 0x20 | 0x80 | 0x200  # the flags of generators, coroutines and async generators
_EAGER = frozenset({int, float, str, bytes, bool, type(None), list, tuple, dict})


def run_body(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if hasattr(function, "__wrapped__"):
        return _run_decorated(function, args, kwargs)
    value = function(*args, **kwargs)
    return value if type(value) in _EAGER else _finished(value)


def _finished(value: Any) -> Any:
    while isinstance(value, CoroutineType):
        import asyncio

        value = asyncio.run(value)
    if isinstance(value, AsyncGeneratorType) or (
        isinstance(value, GeneratorType) and value.__name__ != "<genexpr>"
    ):
        raise TypeError(_never_ran(value.__name__, "a generator"))
    return value


def _run_decorated(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """A decorator may run a lazy body, pass it on or drop it, so see whether it is entered."""
    import inspect
    import threading

    code = getattr(inspect.unwrap(function), "__code__", None)
    if not (code and code.co_flags & _LAZY_CODE) or sys.getprofile():
        return _finished(function(*args, **kwargs))
    entered = []

    def notice(frame: FrameType, event: str, _: object) -> None:
        if frame.f_code is code and (event == "c_call" or _has_begun(frame)):
            entered.append(True)
        if entered:
            sys.setprofile(None)

    sys.setprofile(notice)
    threading.setprofile(notice)
    try:
        value = _finished(function(*args, **kwargs))
    finally:
        sys.setprofile(None)
        threading.setprofile(None)
    # Any other value may come from a cache, or from a thread or process that ran the body.
    is_context = hasattr(value, "gen")
    if not entered and (value is None or is_context):
        raise TypeError(_never_ran(code.co_name, "async or a generator"))
    return value


def _has_begun(frame: FrameType) -> bool:
    """Closing one that never began enters its frame too, but stays on its first line."""
    return frame.f_lineno != frame.f_code.co_firstlineno


def _never_ran(name: str, kind: str) -> str:
    return (
        f"{name} is {kind}, and calling it did not run its body. "
        "Use a function that runs it to its end, and returns a list in place of yielding."
    )
