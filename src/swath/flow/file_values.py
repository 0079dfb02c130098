"""Fits a value from a TOML, JSON or YAML file to a parameter's annotation."""

import json
import re
import types
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from pathlib import PurePath
from typing import Annotated, Any, Union, get_args, get_origin

import msgspec

from swath.flow.conversion import converter, mentions
from swath.flow.files import File
from swath.flow.mistakes import brief

_COLLECTIONS = {Sequence: list, Iterable: list} | {k: k for k in (list, tuple, set, frozenset)}
_JSON_SCALAR = re.compile(r"true|false|-?(0|[1-9]\d*)(\.\d+)?(e[-+]?\d+)?", re.I | re.A)
_NOTHING = ("", "~", "null", "Null", "NULL")
_CURLY_QUOTES = tuple("\u2018\u201a\u201c\u201e")


class Unquoted(str):
    """This is a scalar of YAML, which only the annotation can tell to be text or not."""

    __slots__ = ()


def fitted(value: Any, annotation: Any) -> Any:
    """Return the value as the annotation's type. Raise ValueError if it is of another."""
    kind, members = get_origin(annotation) or annotation, get_args(annotation)
    if isinstance(value, Unquoted):
        if value.startswith(_CURLY_QUOTES):
            raise ValueError("it has curly quotes. Type straight ones")
        if "\N{NO-BREAK SPACE}" in value:  # after a dash it makes one text of a list
            raise ValueError("it has a no-break space. Type a plain one, or put the text in quotes")
        value = None if value in _NOTHING else value
    if kind is Annotated:
        return fitted(value, members[0])
    if kind in (Union, types.UnionType):
        return _one_of(value, members)
    if kind in (Any, object):
        return _as_written(value)
    if value is None:
        raise ValueError("it has no value. Give it one, or leave it out")
    if kind in _COLLECTIONS:
        return _collection(value, _COLLECTIONS[kind], members)
    if kind in (dict, Mapping):
        if not isinstance(value, dict):
            raise ValueError("it does not give values by name")
        names, values = members or (Any, Any)
        return {fitted(name, names): _member(each, values) for name, each in value.items()}
    convert = str if kind is str else converter(annotation)
    if not convert:
        return _other(_as_written(value), annotation)
    if isinstance(value, list | dict):
        raise ValueError("it is not one value")
    if not isinstance(value, str) and (kind in (str, File) or mentions(kind, PurePath)):
        raise ValueError("it is not text. Put it in quotes")
    if kind is int and type(number := _as_written(value)) is float and number.is_integer():
        value = int(Decimal(str(value)))  # such as 1e6
    return convert(str(value))


def _member(value: Any, annotation: Any) -> Any:
    try:
        return fitted(value, annotation)
    except ValueError as error:
        raise ValueError(re.sub("^it", lambda _: brief(value), str(error))) from None


def _collection(value: Any, kind: type, annotations: tuple[Any, ...]) -> Any:
    if isinstance(value, dict):
        raise ValueError("it is not a list")
    if isinstance(value, str):  # a,b as on the command line
        value = [type(value)(part.strip()) for part in value.split(",") if value]
    values = value if isinstance(value, list) else [value]
    if kind is not tuple or not annotations or ... in annotations:
        annotations = (annotations[:1] or (Any,)) * len(values)
    elif len(values) != len(annotations):
        raise ValueError(f"it does not have {len(annotations)} values")
    return kind(map(_member, values, annotations))


def _one_of(value: Any, annotations: tuple[Any, ...]) -> Any:
    options = [each for each in annotations if each is not type(None)]
    if len(options) < len(annotations) and value in (None, ""):
        return None
    written: Any = type(_as_written(value))
    *others, last = sorted(options, key=lambda each: written not in (each, get_origin(each)))
    for option in others:
        with suppress(ValueError):
            return fitted(value, option)
    return fitted(value, last)


def _other(value: Any, annotation: Any) -> Any:
    """Make a dataclass, a TypedDict or the like. Text stays text, as on the command line."""

    def own_type(kind: type, each: Any) -> Any:
        return fitted(each, kind) if converter(kind) else kind(each)

    if isinstance(value, str):
        return value
    try:
        return msgspec.convert(value, annotation, dec_hook=own_type)
    except (msgspec.ValidationError, TypeError) as error:
        raise ValueError(str(error)) from None


def _as_written(value: Any) -> Any:
    """Read a value that has no annotation. What JSON would not take as it stands is text."""
    if isinstance(value, list):
        return list(map(_as_written, value))
    if isinstance(value, dict):
        return {_as_written(name): _as_written(each) for name, each in value.items()}
    if not isinstance(value, Unquoted):
        return value
    if value in _NOTHING:
        return None
    return json.loads(value.lower()) if _JSON_SCALAR.fullmatch(value) else str(value)
