"""Turns one item into one task: its arguments, key, resources and spec."""

import os
import re
import textwrap
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, cached_property
from types import MappingProxyType
from typing import Any, NamedTuple

from msgspec import Struct

from swath.flow.binding import Parameters, Requests
from swath.flow.files import File, Given, content_of
from swath.flow.graph.node import Position, WorkflowRun
from swath.flow.items import files_in, merged
from swath.flow.keys.clues import NO_CLUES, Clue
from swath.flow.keys.definitions import Detail
from swath.flow.keys.named_scripts import NamedScripts
from swath.flow.keys.reach import Reach
from swath.flow.keys.script_reading import ENDINGS
from swath.flow.mistakes import Mistake, brief
from swath.flow.outputs import DeclaredOutputs, plain_names
from swath.flow.results.destinations import folder_for
from swath.flow.specs import scripts
from swath.flow.specs.link_copies import inputs_to_copy
from swath.flow.specs.packing import CallPacker
from swath.flow.specs.staging import choose_names
from swath.flow.workers.snapshot import arguments_with_snapshot, with_snapshot
from swath.formats import env_values, spec
from swath.formats.manifest import Kind
from swath.formats.spec import Pattern
from swath.model.resources import Resources
from swath.model.settings import Layer, Settings, refuse_placeholders
from swath.model.slips import placeholder_in_shell
from swath.model.tasks import ProcessInfo, make_key

# The settings that can change what a task gives. Resources and `on` cannot.
_IN_KEY = ("container", "env", "setup", "output", "check")
_OF_A_SESSION = ("PATH", "TMPDIR", "LD_LIBRARY_PATH")  # which differ from one login to the next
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
    clues: frozenset[Clue]  # from those
    key: bytes = b""
    names: Mapping[File, str] = _NO_NAMES  # of all its inputs, in its folder
    patterns: Sequence[Pattern] = ()
    script: str = ""
    named: tuple[str, ...] = ()  # the paths of the project's scripts that it may run
    resources: tuple[Resources, ...] = ()
    lineage: str = ""  # of its files, if it may have to make them again


class Template:
    """A process within one run, once its keyword arguments are known."""

    def __init__(
        self,
        run: WorkflowRun,
        name: str,
        definition: Definition,
        settings: Settings,
        constants: Mapping[str, Any],
        has_items: bool,
    ) -> None:
        function, parameters = definition.function, definition.parameters
        refuse_placeholders(settings, parameters.names.__contains__, in_check=True)
        self.outputs = DeclaredOutputs(settings.output)
        self.constants = {name: parameters.argument(name, each) for name, each in constants.items()}
        self._run = run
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
        self._requests = Requests(settings, run.configuration.rules)
        self._name = name
        self._check = settings.check if isinstance(settings.check, str) else ""
        self._reach = reach = Reach(
            run.modules,
            run.watch,
            name,
            function,
            [getattr(settings, name) for name in _IN_KEY],
            self.constants,
            is_script=self._is_script,
        )
        self._scripts = NamedScripts(run.modules, run.watch, name, settings.env, settings.setup)
        self._names_scripts = bool(self._is_script or self._check or self._scripts.in_setup)
        self._names_scripts |= bool(reach.programs(NO_CLUES))
        self._constant_files = reach.constants.files
        run.stamps.look_ahead(map(content_of, self._constant_files))
        paths = [each for each in parameters.defaults.values() if not isinstance(each, str)]
        defaults = files_in([parameters.argument("", each) for each in paths])
        reach.inputs.update(map(str, defaults))
        self._after_constants = [
            *(run.identity(content_of(f)) for f in (*reach.code.files, *self._constant_files)),
            *reach.outside(NO_CLUES),
            *self._other_parts(),
        ]
        self._common = self._common_with(reach.constants.digest)
        self._common_when_sorted = cache(self._sort_constants)
        self._packer = CallPacker(run.files, self.constants, bool(self._constant_files))
        self._program = b""
        if not self._is_script:
            self._program = self._packer.program(
                function, parameters.wanting_paths, not self.outputs
            )

    @cached_property
    def process(self) -> ProcessInfo:
        """Made when the first tasks are complete, so that it has the modules of their arguments."""
        program = self._program and with_snapshot(self._program, self._reach.snapshot)
        kind = self._definition.kind
        return ProcessInfo(self._name, self._settings, kind, in_scratch=True, program=program)

    def begin(self, index: int, position: Position, item: Any) -> Job:
        """All that needs no look at a file."""
        arguments = {}
        if self._has_items:
            arguments = self._definition.parameters.fill(item, self._open_names)
        if self._defaults:
            arguments = self._defaults | arguments
        if self._definition.parameters.takes_any:
            arguments = {k: v for k, v in arguments.items() if k not in self.constants}
        return Job(index, position, item, arguments, *self._reach.of_arguments(arguments))

    def complete(self, job: Job) -> None:
        parts = [self._common, job.digest]
        if self.outputs.has_files:
            job.patterns = self.outputs.patterns(self.fields(job))
            parts += (os.fsencode(pattern.glob) for pattern in job.patterns)
            if isinstance(self._settings.publish, str):  # a bad value should show before the work
                folder_for(self._settings.publish, self.fields(job), self.constants)
        if job.files or self._constant_files:
            parts += (self._run.identity(content_of(file)) for file in job.files)
            files, reserved = [*self._constant_files, *job.files], plain_names(job.patterns)
            job.names = choose_names(files, reserved, self.all_arguments(job).values())
            parts += map(os.fsencode, job.names.values())
        if self._is_script:
            job.script = self._script(job)
            parts.append(os.fsencode(job.script))
        if job.clues:
            parts += self._reach.outside(job.clues)
        if job.clues or self._reach.reads_paths:
            parts += self._reach.of_paths(job.clues, self.all_arguments(job))
        if self._names_scripts or job.clues:
            job.named = self._named_scripts(job)
            parts += map(self._run.modules.digest_of_file, job.named)
        if (held := self._reach.script_paths) and any(path in job.script for path in held):
            named, written = self._scripts.paths_in(job.script, self.all_arguments(job))
            parts += self._reach.of_script(named, written, job.named)
        job.key = make_key(*parts)
        if self._is_script:
            self._disregard_order(job, parts)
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
        own: Collection[str] = ()
        if self._is_script and job.names:
            own = inputs_to_copy(job.script, self.all_arguments(job), job.names, job.patterns)
        inputs = [
            content_of(file).item()._replace(name=name, copied=name in own)
            for file, name in job.names.items()
        ]
        check = guard = self._scripts.guard(job.named) if job.named else ""
        if self._check:
            variables = scripts.assignments(self.all_arguments(job), job.names, strict=False)
            check += variables + self._check
        patterns = [pattern._replace(lineage=job.lineage) for pattern in job.patterns]
        task = spec.Spec(label, b"", os.fsencode(check) if check else b"", inputs, patterns)
        if self._is_script:
            variables = scripts.assignments(self.all_arguments(job), job.names, strict=True)
            return spec.encode(task._replace(body=os.fsencode(guard + variables + job.script)))
        arguments = job.arguments
        if job.clues:
            arguments = arguments_with_snapshot(arguments, self._reach.snapshot_for(job.clues))
        return spec.encode(self._packer.with_arguments(task, arguments, job.names))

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
        scripts.refuse_bash_names(script, arguments, is_check=False)
        if found := placeholder_in_shell(script, arguments.__contains__, named_only=True):
            raise Mistake(
                f'its script has {found}, which nothing fills in. Write "${found}" for the '
                "argument, or put literal braces in single quotes."
            )
        return textwrap.dedent(script).strip("\n") if "\n" in script else script

    def _named_scripts(self, job: Job) -> tuple[str, ...]:
        arguments, finder = self.all_arguments(job), self._scripts
        found = list(finder.in_setup)
        if self._is_script:
            found += finder.in_script(job.script, arguments)
        if self._check:
            scripts.refuse_bash_names(self._check, arguments, is_check=True)
            found += finder.in_script(self._check, arguments)
        if texts := not self._is_script and self._reach.programs(job.clues):
            found += finder.in_texts(texts)
        for content in map(content_of, job.names if self._is_script or texts else ()):
            if type(content) is Given and content.name.endswith(ENDINGS):
                found += finder.used_by(content.path)
        return tuple(sorted(set(found))) if found else ()

    def _other_parts(self) -> list[bytes]:
        """Return what only some settings and annotations add. Most processes have none."""
        settings, parts = self._settings, []
        for name, value in settings.env.items():
            if not env_values.is_literal(name, value):
                others = set(re.findall(r"\$\{?(\w+)", value)) - {name, *_OF_A_SESSION}
                parts += [name, *(os.environ.get(each, "") for each in sorted(others))]
        if settings.container:
            parts += settings.container_options
            if os.path.isfile(image := os.path.expanduser(settings.container)):
                parts.append(repr(self._run.stamps.state_of(os.path.abspath(image))))
        if not self._is_script and self._reach.details & Detail.TYPES:
            parts += sorted(self._definition.parameters.wanting_paths)
        return list(map(os.fsencode, parts))

    def _common_with(self, constants: bytes) -> bytes:
        kind = self._definition.kind.encode()
        return make_key(kind, self._reach.code.digest, constants, *self._after_constants)

    def _disregard_order(self, job: Job, parts: list[bytes]) -> None:
        """Give a script's task the key of its dicts when sorted, unless it has run as it is."""
        if not (dicts := scripts.sorted_dicts(job.script + self._check, self.all_arguments(job))):
            return
        if not self._run.link.knows(job.key):
            arguments = {name: dicts.get(name, each) for name, each in job.arguments.items()}
            common = self._common_when_sorted(frozenset(dicts.keys() & self.constants.keys()))
            job.key = make_key(common, self._reach.of_arguments(arguments)[0], *parts[2:])

    def _sort_constants(self, names: frozenset[str]) -> bytes:
        dicts = scripts.sorted_dicts("", {name: self.constants[name] for name in names})
        return self._common_with(self._reach.of_constants(self.constants | dicts))


def _show(value: Any) -> str:
    return f"<{value.name}>" if isinstance(value, File) else brief(value)
