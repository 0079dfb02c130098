"""Turns one item into one task: its arguments, key, resources and spec."""

import os
import textwrap
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from msgspec import Struct

from swath.flow import scripts
from swath.flow.binding import Parameters
from swath.flow.files import File, content_of
from swath.flow.fingerprint import Fingerprints
from swath.flow.items import merged
from swath.flow.mistakes import Mistake, brief
from swath.flow.node import Position, Scene
from swath.flow.outputs import Outputs, plain_names
from swath.flow.packing import CallPacker
from swath.flow.publishing import folder_for
from swath.flow.requests import Requests
from swath.flow.staging import choose_names
from swath.formats import spec
from swath.formats.manifest import Kind
from swath.formats.spec import Pattern
from swath.model.resources import Resources
from swath.model.settings import Layer, Settings
from swath.model.tasks import Process, make_key

# The settings that can change what a task gives. Resources and `on` cannot.
_IN_KEY = ("container", "env", "setup", "output", "check")
_NO_NAMES: Mapping[File, str] = MappingProxyType({})


class Definition(NamedTuple):
    name: str
    kind: Kind
    function: Callable[..., Any]
    parameters: Parameters
    layer: Layer  # the decorator's settings


class Job(Struct, gc=False):
    """A task as its step knows it."""

    index: int
    position: Position
    item: Any
    arguments: dict[str, Any]  # those that the item gave
    digest: bytes  # of those
    files: Sequence[File]  # in those
    key: bytes = b""
    names: Mapping[File, str] = _NO_NAMES  # of all its inputs, in its folder
    patterns: Sequence[Pattern] = ()
    script: str = ""
    resources: tuple[Resources, ...] = ()
    lineage: str = ""  # of its files, if it may have to make them again


class Template:
    """A process within one run, once its keyword arguments are known."""

    def __init__(
        self,
        scene: Scene,
        name: str,
        definition: Definition,
        settings: Settings,
        constants: Mapping[str, Any],
        has_items: bool,
    ) -> None:
        function, parameters = definition.function, definition.parameters
        self.outputs = Outputs(settings.output)
        self.constants = {name: parameters.argument(name, each) for name, each in constants.items()}
        self._scene = scene
        self._definition = definition
        self._settings = settings
        self._has_items = has_items
        self._is_script = definition.kind is Kind.SCRIPT
        self._open_names = [name for name in parameters.names if name not in constants]
        self._defaults = {
            name: parameters.argument(name, parameters.defaults[name])
            for name in self._open_names
            if name in parameters.defaults
        }
        self._requests = Requests(settings, scene.configuration.rules)
        self._fingerprints = Fingerprints(scene.modules, getattr(function, "__module__", ""))
        keyed = [getattr(settings, name) for name in _IN_KEY]
        # A script counts as it is written out, so its function does not.
        digest, files = self._fingerprints.of([None if self._is_script else function, keyed])
        constants_digest, self._constant_files = self._fingerprints.of(self.constants)
        scene.stamps.look_ahead(map(content_of, self._constant_files))
        self._common = make_key(
            definition.kind.encode(),
            digest,
            constants_digest,
            *(scene.identity(content_of(file)) for file in (*files, *self._constant_files)),
        )
        self._packer = CallPacker(scene.files, self.constants, bool(self._constant_files))
        program = b""
        if not self._is_script:
            program = self._packer.program(function, parameters.wanting_paths, not self.outputs)
        self.process = Process(name, settings, definition.kind, in_scratch=True, program=program)

    def begin(self, index: int, position: Position, item: Any) -> Job:
        """All that needs no look at a file."""
        arguments = {}
        if self._has_items:
            arguments = self._definition.parameters.fill(item, self._open_names)
        if self._defaults:
            arguments = self._defaults | arguments
        if self._definition.parameters.takes_any:
            arguments = {k: v for k, v in arguments.items() if k not in self.constants}
        return Job(index, position, item, arguments, *self._fingerprints.of_arguments(arguments))

    def complete(self, job: Job) -> None:
        parts = [self._common, job.digest]
        if self.outputs.has_files:
            job.patterns = self.outputs.patterns(self.fields(job))
            parts += (os.fsencode(pattern.glob) for pattern in job.patterns)
            if isinstance(self._settings.publish, str):  # a bad value should show before the work
                folder_for(self._settings.publish, self.fields(job), self.constants)
        if job.files or self._constant_files:
            parts += (self._scene.identity(content_of(file)) for file in job.files)
            job.names = choose_names([*self._constant_files, *job.files], plain_names(job.patterns))
            parts += map(os.fsencode, job.names.values())
        if self._is_script:
            job.script = self._script(job)
            parts.append(os.fsencode(job.script))
        job.key = make_key(*parts)
        job.resources = self._requests.fixed or self._requests.of(self.all_arguments(job))

    def packed_bytes(self, job: Job) -> int:
        return sum(content_of(file).packed_bytes for file in (*self._constant_files, *job.files))

    def all_arguments(self, job: Job) -> dict[str, Any]:
        return job.arguments | self.constants

    def fields(self, job: Job) -> Mapping[str, Any]:
        """What `{field}` can name."""
        return merged(job.item if isinstance(job.item, dict) else {}, self.all_arguments(job))

    def spec(self, job: Job) -> bytes:
        """Only for a task that has to run, since it needs the inputs themselves."""
        label = self.label(job).encode(errors="backslashreplace")
        inputs = [content_of(file).item()._replace(name=name) for file, name in job.names.items()]
        check = b""
        if isinstance(command := self._settings.check, str):
            variables = scripts.assignments(self.all_arguments(job), job.names, strict=False)
            check = os.fsencode(variables + command)
        patterns = [pattern._replace(lineage=job.lineage) for pattern in job.patterns]
        task = spec.Spec(label, b"", check, inputs, patterns)
        if not self._is_script:
            return spec.encode(self._packer.with_arguments(task, job.arguments, job.names))
        variables = scripts.assignments(self.all_arguments(job), job.names, strict=True)
        return spec.encode(task._replace(body=os.fsencode(variables + job.script)))

    def label(self, job: Job) -> str:
        shown = [
            f"{name}={value!r}" if type(value) is int and value < 1e99 else f"{name}={_show(value)}"
            for name, value in (job.arguments or self.constants).items()
        ]
        return f"{self._definition.name}({', '.join(shown)})"

    def _script(self, job: Job) -> str:
        arguments = self.all_arguments(job)
        script = self._definition.function(**scripts.as_staged(arguments, job.names))
        if not isinstance(script, str) or "\0" in script:
            raise Mistake(
                f"it returned {brief(script)}, which is not a script. Return the script as text, "
                "or use @swath.python."
            )
        scripts.refuse_bare_lists(script, arguments)
        return textwrap.dedent(script).strip("\n") if "\n" in script else script


def _show(value: Any) -> str:
    return f"<{value.name}>" if isinstance(value, File) else brief(value)
