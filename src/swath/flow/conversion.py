"""Turns text, from a table or the command line, into what a parameter's annotation asks for."""

import inspect
import re
import types
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from enum import Enum
from pathlib import Path, PurePath
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec

from swath.buckets import is_url
from swath.flow.files import File
from swath.flow.items import path_named

Convert = Callable[[Any], Any]  # leaves alone what is not text; raises ValueError

_SWITCHES = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_SEQUENCES = {list: list, tuple: tuple, Sequence: list, Iterable: list}


def annotations_of(function: Callable[..., Any]) -> dict[str, Any]:
    """Return each parameter's annotation that can be evaluated, or else its default's type."""
    found = {}
    scope = getattr(inspect.unwrap(function), "__globals__", {})
    for name, parameter in inspect.signature(function).parameters.items():
        annotation = parameter.annotation
        if isinstance(annotation, str):
            try:
                found[name] = eval(annotation, scope)
            except Exception:
                continue
        elif annotation is not parameter.empty:
            found[name] = annotation
        elif isinstance(parameter.default, bool | int | float | PurePath):
            found[name] = type(parameter.default)
    return found


def mentions(annotation: Any, kind: type) -> bool:
    if isinstance(annotation, type) and issubclass(annotation, kind):
        return True
    return any(mentions(each, kind) for each in get_args(annotation))


def converter(annotation: Any) -> Convert | None:
    """Return the function that converts text for an annotation, or None if text stays text."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return converter(arguments[0])
    if origin in (Union, types.UnionType):
        return _one_of(arguments)
    if (origin or annotation) in _SEQUENCES:
        return _sequence(_SEQUENCES[origin or annotation], arguments)
    parse = _parser(annotation)
    return parse and (lambda value: parse(value) if isinstance(value, str) else value)


def _parser(annotation: Any) -> Callable[[str], Any] | None:
    if get_origin(annotation) is Literal:
        return _choice({str(value): value for value in get_args(annotation)})
    if not isinstance(annotation, type):
        return None
    if annotation is bool:
        return lambda text: _choice(_SWITCHES)(text.strip().lower())
    if annotation is File:
        return lambda text: File(path_named(text))
    if issubclass(annotation, PurePath):
        return _path
    if issubclass(annotation, Enum):
        by_value = {str(member.value): member for member in annotation}
        return _choice({**annotation.__members__, **by_value})
    if annotation in (int, float, complex):
        return lambda text: _number(annotation, text)
    if annotation.__module__ in ("datetime", "decimal", "uuid"):
        return lambda text: _standard(annotation, text)
    return None


def _number(kind: type, text: str) -> Any:
    try:
        return kind(text)
    except ValueError:
        raise ValueError(f"it is not a {'whole ' * (kind is int)}number") from None


def _standard(kind: type, text: str) -> Any:
    try:
        return msgspec.convert(str(text), kind)
    except msgspec.ValidationError as error:
        form = {"date": "2024-01-31", "datetime": "2024-01-31T09:30:00"}.get(kind.__name__)
        raise ValueError(f"it is not a date written as {form}" if form else str(error)) from None


def _path(text: str) -> Path:
    if re.match(r"\w+://", text) and not is_url(text):
        raise ValueError("it is a web address, not a path. Download it, or take it as a str")
    return Path(path_named(text))


def _choice(choices: dict[str, Any]) -> Callable[[str], Any]:
    def choose(text: str) -> Any:
        if text not in choices:
            raise ValueError(f"it is not one of {', '.join(choices)}")
        return choices[text]

    return choose


def _one_of(annotations: tuple[Any, ...]) -> Convert:
    optional = type(None) in annotations
    options = [converter(each) for each in annotations if each is not type(None)]

    def convert(value: Any) -> Any:
        if optional and isinstance(value, str) and not value:
            return None
        if None in options:
            return value
        *others, last = filter(None, options)
        for option in others:
            with suppress(ValueError):
                return option(value)
        return last(value)

    return convert


def _sequence(kind: type, annotations: tuple[Any, ...]) -> Convert:
    options = [converter(each) or (lambda value: value) for each in annotations if each is not ...]

    def convert(value: Any) -> Any:
        if isinstance(value, str):
            value = kind(type(value)(part.strip()) for part in value.split(",") if value)
        if type(value) not in (list, tuple) or not options:
            return value
        return type(value)(options[min(n, len(options) - 1)](each) for n, each in enumerate(value))

    return convert
