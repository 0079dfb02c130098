"""A process, as users write it, is a function with its settings."""

from collections.abc import Callable, Mapping
from typing import Any, Unpack, overload

from swath.flow.binding import Parameters
from swath.flow.channel import BaseProcess, Channel, Recipe, channel_of, recipe_of
from swath.flow.graph.step import Step
from swath.flow.keys.modules import note_import
from swath.flow.mistakes import Mistake, blaming, brief, callers_line
from swath.flow.outputs import DeclaredOutputs
from swath.flow.template import Definition
from swath.formats.manifest import Kind
from swath.model.errors import SwathError
from swath.model.keywords import ProcessSettings
from swath.model.settings import DEFINITIONS, parse_layer

_Function = Callable[..., Any]

NAMES: set[str] = set()  # of all processes so far, to tell a misspelt [process.NAME] by


class Process(BaseProcess):
    """A process is a template for tasks, made by `swath.shell` or `swath.python`."""

    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        self.__doc__ = definition.function.__doc__

    @property
    def name(self) -> str:
        """The name is the function's, and `[process.NAME]` in swath.toml refers to it."""
        return self._definition.name

    def __call__(self, items: Channel[Any] | None = None, /, **keywords: Any) -> Channel[Any]:
        """Make a task for each of `items`, or one without them. Return the tasks' outputs.

        A keyword argument is the same for every task: a value, or a channel of exactly one item.
        """
        with blaming(f"{callers_line()}: {self.name}"):
            if not isinstance(items, Channel | None):
                raise Mistake(
                    f"{brief(items)} is not a channel. Wrap a list in swath.Channel, "
                    "or pass one value by name."
                )
            self._definition.parameters.check_call(keywords, items is not None)
        channels = {name: each for name, each in keywords.items() if isinstance(each, Channel)}
        values = {name: each for name, each in keywords.items() if name not in channels}
        inputs = [Channel([None]) if items is None else items, *channels.values()]
        details = (self._definition, items is not None, values, list(channels))
        return channel_of(Recipe(self.name, Step, list(map(recipe_of, inputs)), *details))

    def options(self, **settings: Unpack[ProcessSettings]) -> "Process":
        """Return a copy of the process with other settings."""
        layer = dict(self._definition.layer)
        for name, value in _layer(settings, self.name).items():
            combine = DEFINITIONS[name].combine
            layer[name] = combine(layer[name], value) if combine and name in layer else value
        for name in (name for name, value in settings.items() if value is None):
            layer.pop(name, None)
        return Process(self._definition._replace(layer=layer))

    def __ror__(self, items: object) -> Channel[Any]:
        raise SwathError(
            f"{callers_line()}: {self.name}: {brief(items)} is not a channel. "
            "Start with swath.Channel(items), or call a process that takes no items: process()."
        )

    def __or__(self, other: "Process") -> Channel[Any]:
        return other.__ror__(self)

    def __repr__(self) -> str:
        return f"<process {self.name}>"


@overload
def shell(function: _Function, /, **settings: Unpack[ProcessSettings]) -> Process: ...
@overload
def shell(**settings: Unpack[ProcessSettings]) -> Callable[[_Function], Process]: ...
def shell(function: _Function | None = None, /, **settings: Unpack[ProcessSettings]) -> Any:
    """Make a process of a function that returns a bash script.

    The function runs in the driver. The script runs under `bash -euo pipefail` in a scratch folder,
    with each argument as a shell variable. `settings` are such as `output`, `cpus` and `publish`.
    """
    return _decorate(Kind.SCRIPT, function, settings)


@overload
def python(function: _Function, /, **settings: Unpack[ProcessSettings]) -> Process: ...
@overload
def python(**settings: Unpack[ProcessSettings]) -> Callable[[_Function], Process]: ...
def python(function: _Function | None = None, /, **settings: Unpack[ProcessSettings]) -> Any:
    """Make a process of a function that runs on the node, in a scratch folder.

    What it returns is its output, unless `output` is declared. `settings` are as for `shell`.
    """
    return _decorate(Kind.CALL, function, settings)


def _decorate(kind: Kind, function: _Function | None, settings: Mapping[str, object]) -> Any:
    def decorate(function: _Function) -> Process:
        name = getattr(function, "__name__", type(function).__name__).strip("<>")
        with blaming(f"{callers_line()}: {name}"):
            if not callable(function) or isinstance(function, Process):
                raise Mistake(f"{brief(function)} is not a function. Give each setting by name.")
            parameters = Parameters(function)
        NAMES.add(name)
        note_import(function)
        return Process(Definition(name, kind, function, parameters, _layer(settings, name)))

    return decorate if function is None else decorate(function)


def _layer(settings: Mapping[str, object], name: str) -> dict[str, Any]:
    where = f"{callers_line()}: {name}"
    layer = dict(parse_layer(settings, where, for_process=True))
    with blaming(where):
        DeclaredOutputs(layer.get("output"))
    return layer
