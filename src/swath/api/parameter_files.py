"""Reads the arguments of a workflow's function from a TOML, JSON or YAML file."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Container
from functools import partial
from typing import Any, Optional

from swath.api.config_files import read_text, read_toml, slip_in
from swath.flow.binding import Parameters
from swath.flow.conversion import annotations_of
from swath.flow.file_values import Unquoted, fitted
from swath.flow.mistakes import brief
from swath.model.errors import SwathError, did_you_mean, explaining
from swath.model.settings import DEFINITIONS
from swath.tables.opening import refuse_address, with_home


def arguments_from(path: str, function: Callable[..., Any], but: Container[str]) -> dict[str, Any]:
    """Return the arguments that a file gives to a function, less those that are given already."""
    parameters, annotations = Parameters(function), annotations_of(function)
    arguments, mistakes = {}, []
    for name, value in _read(path).items():
        default = parameters.defaults.get(name, ...)
        annotation = annotations.get(name, str if isinstance(default, str) else Any)
        if name not in parameters.names and not parameters.takes_any:
            hint = did_you_mean(name, parameters.names)
            if name in DEFINITIONS:
                hint = "That is a setting: give it as a flag, or in swath.toml."
            mistakes.append(f"{path}: there is no parameter {name!r}. {hint}")
        elif name not in but:
            try:
                annotation = Optional[annotation] if default is None else annotation  # noqa: UP045
                arguments[name] = fitted(value, annotation)
            except ValueError as error:
                mistakes.append(f"{path}: cannot use {brief(value)} for {name}: {error}.")
            except RecursionError:
                mistakes.append(f"{path}: the value of {name} contains itself.")
    if mistakes:
        raise SwathError("\nswath: ".join(mistakes))
    return arguments


def _read(path: str) -> dict[str, Any]:
    """Return a file's values by name. A name may have dashes, as on the command line."""
    refuse_address(path, "Download it, and give its path.")
    if not (read := _READERS.get(os.path.splitext(path)[1].lower())):
        raise SwathError(f"{path}: a file of parameters must end in .toml, .json, .yaml or .yml.")
    document = read(with_home(path))
    if not isinstance(document, dict | None):
        raise SwathError(f"{path} does not give values by name, as parameters need.")
    with explaining(path):
        return _once_each([(str(n).replace("-", "_"), v) for n, v in (document or {}).items()])


def _once_each(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    for name, count in Counter(name for name, _ in pairs).items():
        if count > 1:
            raise ValueError(f"{name} is given twice. Keep one")
    return dict(pairs)


def _read_json(path: str) -> Any:
    text = read_text(path)
    with explaining(path):
        try:
            return json.loads(text.rstrip() or "{}", object_pairs_hook=_once_each)
        except json.JSONDecodeError as error:
            hint = slip_in(text) or (
                "Names and text need straight double quotes, and there can be no comment, nor a "
                "comma after the last value."
            )
            raise SwathError(f"{path} is not valid JSON: {error}. {hint}") from None


def _read_yaml(path: str) -> Any:
    """Leave each scalar as text. YAML's own guesses make False of `no`, and 7 of `007`."""
    import yaml

    class Loader(yaml.SafeLoader):
        yaml_implicit_resolvers = {}  # noqa: RUF012 - PyYAML's way

        def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
            node = super().compose_mapping_node(anchor)
            _once_each([(n.value, v) for n, v in node.value if isinstance(n, yaml.ScalarNode)])
            return node

    def scalar(kind: type[str], _: Any, node: yaml.Node) -> str:
        return kind(os.fsdecode(str(node.value).encode()))  # the file's own bytes, in any locale

    add_resolver: Callable[..., None] = Loader.add_implicit_resolver
    add_resolver("tag:yaml.org,2002:merge", re.compile("<<$"), ["<"])
    add_resolver("!unquoted", re.compile(""), None)
    Loader.add_constructor("!unquoted", partial(scalar, Unquoted))
    Loader.add_constructor("tag:yaml.org,2002:str", partial(scalar, str))
    text = read_text(path)
    try:
        with explaining(path):
            return yaml.load(os.fsencode(text), Loader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = f", line {mark.line + 1}" if mark else ""
        problem = ", ".join(filter(None, (error.context, error.problem)))
        hint = slip_in(text) or (
            "Write each value as name: value, indent with spaces, and put quotes around text that "
            "has : or starts with a sign such as *."
        )
        raise SwathError(f"{path}{line} is not valid YAML: {problem}. {hint}") from None
    except yaml.YAMLError as error:
        raise SwathError(f"{path} is not valid YAML: {str(error).splitlines()[0]}.") from None


_READERS = {".toml": read_toml, ".json": _read_json, ".yaml": _read_yaml, ".yml": _read_yaml}
