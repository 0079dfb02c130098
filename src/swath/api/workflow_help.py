"""Describes a workflow's function for `swath run FILE --help`."""

import inspect
import os
import shlex
import types
from collections.abc import Callable
from enum import Enum
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from swath.flow.conversion import annotations_of


def describe_function(function: Callable[..., Any]) -> tuple[str, list[tuple[str, str]]]:
    """Return the docstring, or else the file's, and a row of two cells for each parameter."""
    annotations, rows = annotations_of(function), []
    for name, each in inspect.signature(function).parameters.items():
        if each.kind is each.VAR_KEYWORD:
            rows.append(("NAME=VALUE", "any other"))
            continue
        default = "required" if each.default is each.empty else f"default: {_typed(each.default)}"
        rows.append((f"{name}={_type_of(annotations.get(name, str))}", default))
    module = inspect.getmodule(function)
    return inspect.getdoc(function) or (module and inspect.getdoc(module)) or "", rows


def _type_of(annotation: Any) -> str:
    origin, members = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _type_of(members[0])
    if origin in (Union, types.UnionType):
        return "|".join(_type_of(each) for each in members if each is not type(None))
    if origin is Literal or (isinstance(annotation, type) and issubclass(annotation, Enum)):
        return "{" + ",".join(map(_typed, members or annotation)) + "}"
    if origin and members:
        return f"{_type_of(origin)}[{', '.join(map(_type_of, members))}]"
    return "..." if annotation is ... else getattr(annotation, "__name__", str(annotation))


def _typed(value: Any) -> str:
    """Return a value as it would be typed on the command line."""
    if isinstance(value, list | tuple) and value:
        return ",".join(map(_typed, value))
    if isinstance(value, Enum):
        return _typed(value.value)
    if isinstance(value, bool | None):
        return str(value).lower()
    return shlex.quote(str(value)) if isinstance(value, str | os.PathLike) else str(value)
