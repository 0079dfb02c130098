"""Finds the text of a function, which `swath why` shows. It is no part of any key."""

import inspect
import textwrap
import warnings
from collections.abc import Callable
from contextlib import suppress
from importlib.util import decode_source
from types import CodeType
from typing import Any


def text_of(function: Callable[..., Any], read: Callable[[str], bytes | None]) -> str:
    """Return a function's source, or nothing if its file is gone or no longer gives its code."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    if not (code and (data := read(code.co_filename))):
        return ""
    with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        codes = [compile(data, code.co_filename, "exec", dont_inherit=True)]
        for each in codes:
            codes += (value for value in each.co_consts if isinstance(value, CodeType))
        if code in codes:
            lines = [f"{line}\n" for line in decode_source(data).split("\n")]
            block = inspect.getblock(lines[code.co_firstlineno - 1 :])
            return textwrap.dedent("".join(block)).rstrip()
    return ""
