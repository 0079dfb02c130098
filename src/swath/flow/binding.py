"""Fills a function's parameters from an item, and those of a setting's function from a task."""

import dis
import inspect
import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from inspect import Parameter
from pathlib import PurePath
from typing import Any, get_origin

from swath.flow.calls import SCALARS
from swath.flow.conversion import annotations_of, converter, mentions
from swath.flow.items import ABSENT, find_field, with_files
from swath.flow.mistakes import Mistake, brief, line_of
from swath.model.errors import SwathError, did_you_mean
from swath.model.resources import Resources
from swath.model.rules import RESOURCES, Rule, resources_by_attempt
from swath.model.settings import Settings

_NAMED = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)


class Parameters:
    """Knows the parameters of a process's function, and fills them from items and keywords.

    Keys hash its attributes where a function names a process, so they must stay as they are.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        every = inspect.signature(function).parameters.values()
        for each in every:
            if each.kind in (Parameter.POSITIONAL_ONLY, Parameter.VAR_POSITIONAL):
                raise Mistake(f"parameters are filled by name, which {each} cannot be.")
        self.names = [each.name for each in every if each.kind in _NAMED]
        self.defaults = {e.name: e.default for e in every if e.default is not Parameter.empty}
        self.takes_any = any(each.kind is Parameter.VAR_KEYWORD for each in every)

    @cached_property
    def _annotations(self) -> dict[str, Any]:
        """Evaluate the annotations late, since they may name what is defined further down."""
        return annotations_of(self._function)

    @cached_property
    def _converters(self) -> dict[str, Callable[[Any], Any]]:
        found = {name: converter(each) for name, each in self._annotations.items()}
        return {name: convert for name, convert in found.items() if convert}

    @cached_property
    def wanting_paths(self) -> frozenset[str]:
        return frozenset(n for n, each in self._annotations.items() if mentions(each, PurePath))

    def check_call(self, keywords: Collection[str], has_items: bool) -> None:
        for name in keywords:
            if name not in self.names and not self.takes_any:
                raise Mistake(f"it has no parameter {name!r}. {did_you_mean(name, self.names)}")
        missing = [n for n in self.names if n not in keywords and n not in self.defaults]
        if missing and not has_items:
            raise Mistake(f"nothing gives {missing[0]!r}. Pass a channel, or {missing[0]}=...")

    def converts(self, name: str) -> bool:
        return name in self._converters

    def convert(self, name: str, value: Any) -> Any:
        if (convert := self._converters.get(name)) is None:
            return value
        try:
            return convert(value)
        except ValueError as error:
            raise Mistake(f"cannot use {brief(value)} for {name}: {error}.") from None

    def argument(self, name: str, value: Any) -> Any:
        if type(value) in SCALARS and (type(value) is not str or name not in self._converters):
            return value
        value = self.convert(name, value)
        try:
            return with_files(value)
        except RecursionError:  # it contains itself
            return value

    def fill(self, item: Any, names: list[str]) -> dict[str, Any]:
        """Return the arguments that an item gives to `names`, which no keyword fills."""
        if not isinstance(item, dict) or self.wants_whole(item, names):
            if len(names) != 1:
                self._check_first_is_enough(item, names)
            return {names[0]: self.argument(names[0], item)} if names else {}
        arguments = {}
        for name in names:
            value = find_field(item, name)
            if name in self.defaults and (value is ABSENT or _is_empty_cell(value)):
                continue
            if value is ABSENT:
                raise Mistake(
                    f"the item has no field for the parameter {name!r}. Its fields are: "
                    f"{', '.join(map(str, item)) or 'none'}. "
                    "To take a whole item, annotate the first parameter as dict."
                )
            arguments[name] = self.argument(name, value)
        if self.takes_any:
            rest = {n: v for n, v in item.items() if isinstance(n, str) and n not in self.names}
            arguments.update(with_files(rest))
        return arguments

    def _check_first_is_enough(self, item: Any, names: list[str]) -> None:
        if self.names and not names:
            raise Mistake(f"no parameter is left for the item {brief(item)}. Add one.")
        for name in names[1:]:
            if name not in self.defaults:
                raise Mistake(
                    f"nothing gives {name!r}, as the item {brief(item)} fills only {names[0]!r}. "
                    f"Make each item a dict, or pass {name}=..."
                )

    def wants_whole(self, item: dict[Any, Any], names: list[str]) -> bool:
        if not names or names[0] in item:
            return False
        annotation = self._annotations.get(names[0])
        kind = get_origin(annotation) or annotation
        return isinstance(kind, type) and issubclass(kind, Mapping)


def _is_empty_cell(value: Any) -> bool:
    return type(value) is not str and isinstance(value, str) and not value


class ByName:
    """Calls a setting's function with those of a task's values that its parameters name."""

    def __init__(
        self, setting: str, function: Callable[..., Any], *, first_is_output: bool = False
    ):
        self._setting = setting
        self._function = function
        self._first_is_output = first_is_output
        try:
            self._parameters = list(inspect.signature(function).parameters.values())
        except ValueError:  # a built-in, such as bool
            self._parameters = [Parameter("output", Parameter.POSITIONAL_ONLY)]
        self.names = {each.name for each in self._parameters}

    def __call__(self, values: Mapping[str, Any]) -> Any:
        positional, named = [], {}
        for n, each in enumerate(self._parameters):
            if each.kind is Parameter.VAR_KEYWORD:
                named.update({k: v for k, v in values.items() if k not in self.names})
                continue
            name = each.name
            if name not in values and self._first_is_output and not n:
                name = "output"
            if name not in values and each.default is Parameter.empty:
                if each.kind is Parameter.VAR_POSITIONAL:
                    continue
                raise Mistake(
                    f"the {self._setting} function takes {name!r}, which the task does not have. "
                    + did_you_mean(name, values)
                )
            value = values.get(name, each.default)
            if each.kind is Parameter.KEYWORD_ONLY:
                named[each.name] = value
            else:
                positional.append(value)
        return self._function(*positional, **named)


class Check:
    """Calls a `check` function, which passes by returning something true, or by only asserting."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._call = ByName("check", function, first_is_output=True)
        self.names = self._call.names
        self._only_asserts = _returns_nothing(function)

    def objection(self, values: Mapping[str, Any]) -> str | None:
        try:
            verdict = self._call(values)
            passed = self._only_asserts if verdict is None else verdict
            return None if passed else f"it returned {brief(verdict)}"
        except Mistake:
            raise
        except Exception as error:
            words = "".join(traceback.format_exception_only(error)).strip()
            last = traceback.extract_tb(error.__traceback__)[-1]
            return f"it raised {words} ({line_of(last.filename, last.lineno or 0)})"


def _returns_nothing(function: Callable[..., Any]) -> bool:
    """Say whether a function can only return None. From any other, None is a failure."""
    if not inspect.isfunction(function := inspect.unwrap(function)):
        return False
    steps = list(dis.get_instructions(function))
    for before, step in zip([steps[0], *steps], steps, strict=False):
        source = {"RETURN_VALUE": before, "RETURN_CONST": step}.get(step.opname)
        if step.opname == "RETURN_VALUE" and step.is_jump_target:  # as in `x if y else None`
            return False
        if source and not (source.opname.endswith("_CONST") and source.argval is None):
            return False
    return True


class Requests:
    """Works out the resources of a process's tasks, which may be functions of their arguments."""

    def __init__(self, settings: Settings, rules: Sequence[Rule]) -> None:
        given = ((name, getattr(settings, name)) for name in RESOURCES)
        self._functions = {name: ByName(name, each) for name, each in given if callable(each)}
        self.fixed = () if self._functions else resources_by_attempt(settings, rules)
        self._settings = settings
        self._rules = rules

    def of(self, arguments: Mapping[str, Any]) -> tuple[Resources, ...]:
        """Return the resources of each attempt of a task with these arguments."""

        def evaluate(name: str, attempt: int) -> Any:
            return self._functions[name]({**arguments, "attempt": attempt})

        try:
            return resources_by_attempt(self._settings, self._rules, evaluate)
        except SwathError as error:
            raise Mistake(str(error)) from None
