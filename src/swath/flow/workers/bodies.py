"""Calls a task's function in a worker, so that its body runs and it harms no input.

Calling an `async def` or a generator function only makes an object, so such a body is run to its
end or refused.

An input is a link, and stays one when the task renames it or links to it. So a write under such a
name is refused. `link_copies` does for scripts what this does for calls.
"""

import errno
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from types import AsyncGeneratorType, CoroutineType, FrameType, GeneratorType
from typing import Any

from swath.formats.walking import is_within

_LAZY_CODE = 0x20 | 0x80 | 0x200  # the flags of generators, coroutines and async generators
_EAGER = frozenset({int, float, str, bytes, bool, type(None), list, tuple, dict})

_folder = ""
_originals: dict[str, str] = {}  # of the running task's inputs, by name


def run_body(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if hasattr(function, "__wrapped__"):
        return _run_decorated(function, args, kwargs)
    value = function(*args, **kwargs)
    return value if type(value) in _EAGER else _finished(value)


def _finished(value: Any) -> Any:
    while isinstance(value, CoroutineType):
        import asyncio

        value = asyncio.run(value)
    is_generator = isinstance(value, GeneratorType) and value.__name__ != "<genexpr>"
    if is_generator or isinstance(value, AsyncGeneratorType):
        raise TypeError(_never_ran(value.__name__, "a generator"))
    return value


def _run_decorated(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Call a decorated function, and see that its lazy body is run and not dropped."""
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
    """Say whether a lazy body has begun. One that is only closed stays on its first line."""
    return frame.f_lineno != frame.f_code.co_firstlineno


def _never_ran(name: str, kind: str) -> str:
    return (
        f"{name} is {kind}, and calling it did not run its body. "
        "Use a function that runs it to its end, and returns a list in place of yielding."
    )


def guard_inputs(names: Iterable[str]) -> None:
    """Guard these inputs in the current folder, in place of the last task's."""
    global _folder
    _originals.clear()
    for name in names:
        with suppress(OSError):  # it is no link
            _originals[name] = os.readlink(name)
    if _originals:
        _folder = os.getcwd()
        _watch_opens()


@cache
def _watch_opens() -> None:
    sys.addaudithook(_refuse_other_names)


def _refuse_other_names(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or not arguments[2] & (os.O_WRONLY | os.O_RDWR):
        return
    if isinstance(arguments[0], int) or not _originals:
        return
    path = os.path.abspath(os.fsdecode(arguments[0]))
    if not is_within(path, _folder) or is_within(real := os.path.realpath(path), _folder):
        return
    for name, original in _originals.items():
        if is_within(real, os.path.realpath(original)) and not is_within(path, f"{_folder}/{name}"):
            words = f"it is a link to the input {name}. Copy that, and write to the copy"
            raise PermissionError(errno.EACCES, words, os.path.relpath(path, _folder))
