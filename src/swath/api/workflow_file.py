"""Loads a workflow's file, and calls its function with the words of the command line."""

import inspect
import os
import re
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import cloudpickle

from swath.api.workflows import ends_of
from swath.flow.binding import Parameters
from swath.flow.calls import WORKFLOW_MODULE
from swath.flow.channel import Recipe, recording
from swath.flow.graph.operators import View
from swath.flow.graph.step import Step
from swath.flow.mistakes import Mistake, blame, line_of
from swath.flow.process import Process
from swath.flow.source import upstream_of
from swath.model.errors import SwathError, did_you_mean


def split_target(target: str) -> tuple[str, str]:
    """Split FILE[:FUNCTION] into the path and the function's name."""
    if re.match(r"\w+://", target):
        raise SwathError(f"{target} is a web address, not a file. Download it, and give its path.")
    path, colon, name = target.rpartition(":")
    return (path, name) if colon and not os.path.exists(target) else (target, "main")


def load_function(path: str, name: str) -> Callable[..., Any]:
    return _find(_load(path), path, name)


def build_workflow(
    path: str, name: str, words: Sequence[str], parameter_files: Sequence[str] = ()
) -> list[Recipe]:
    """Return the recipes of the channels that the function returns, and of its loose views."""
    values = _split_words(words)
    function = load_function(path, name)
    code = getattr(inspect.unwrap(function), "__code__", None)
    where = f"{line_of(code.co_filename, code.co_firstlineno) if code else path}: {name}"
    try:
        with recording() as made:
            returned = function(**_arguments(function, values, parameter_files))
    except SwathError:
        raise
    except Exception as error:
        raise blame(error, where)  # noqa: B904 - it has its cause
    ends = ends_of(returned, f"{where} returned")
    needed = set(upstream_of(ends))
    for recipe in made:
        if recipe.kind is Step and recipe not in needed:
            raise SwathError(
                f"{recipe.where} leads to nothing that {name} returns, so it would never run. "
                "Return its channel too, or remove it."
            )
    return ends + [recipe for recipe in made if recipe.kind is View and recipe not in needed]


def _split_words(words: Sequence[str]) -> dict[str, str]:
    values = {}
    for word in words:
        name, equals, value = word.partition("=")
        name = name.replace("-", "_")
        if not equals or not name.isidentifier():
            raise SwathError(f"write each of a workflow's values as name=value, not as {word!r}.")
        if name in values:
            raise SwathError(f"{name} is given twice. For a list, write {name}=a,b.")
        values[name] = value
    return values


def _load(path: str) -> ModuleType:
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        raise SwathError(f"cannot read {path}: {error.strerror}.") from None
    module = sys.modules[WORKFLOW_MODULE] = ModuleType(WORKFLOW_MODULE)
    module.__file__ = os.path.abspath(path)
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))  # as `python FILE` does
    # Workers get its functions whole, so they never run the file, and editing it harms no run.
    cloudpickle.register_pickle_by_value(module)
    try:
        exec(compile(source, module.__file__, "exec", dont_inherit=True), vars(module))
    except SwathError:
        raise
    except Exception as error:
        raise blame(error, path)  # noqa: B904
    return module


def _find(module: ModuleType, path: str, name: str) -> Callable[..., Any]:
    function = getattr(module, name, None)
    if isinstance(function, Process):
        raise SwathError(f"{name} is a process. Name a function that returns a channel.")
    if not callable(function):
        own = [
            known
            for known, value in vars(module).items()
            if inspect.isfunction(value) and value.__module__ == WORKFLOW_MODULE
        ]
        raise SwathError(
            f"{path} has no function {name!r}. Write one that returns a channel"
            + (f", or name another as {path}:FUNCTION. {did_you_mean(name, own)}" if own else ".")
        )
    return function  # type: ignore[no-any-return]


def _arguments(
    function: Callable[..., Any], values: dict[str, str], files: Sequence[str]
) -> dict[str, Any]:
    parameters = Parameters(function)
    parameters.check_call(values, has_items=True)
    arguments = {name: parameters.convert(name, text) for name, text in values.items()}
    for path in reversed(files):
        from swath.api.parameter_files import arguments_from

        arguments |= arguments_from(path, function, but=arguments)
    missing = [n for n in parameters.names if n not in arguments and n not in parameters.defaults]
    if missing:
        raise Mistake(f"it needs a value. Add: {' '.join(f'{name}=...' for name in missing)}")
    return arguments
