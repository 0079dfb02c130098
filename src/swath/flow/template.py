"""Turns one item into one task: its arguments, key, resources and spec."""

import os
import textwrap
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from shlex import join
from typing import Any, NamedTuple

from swath.flow.binding import Parameters, Requests
from swath.flow.files import File, Given, content_of
from swath.flow.items import are_scalars, merged
from swath.flow.keys.clues import NO_CLUES
from swath.flow.keys.parts import KeyMaker, key_of
from swath.flow.keys.script_reading import ENDINGS
from swath.flow.mistakes import LONGEST_BRIEF, Mistake, brief
from swath.flow.outputs import DeclaredOutputs, plain_names
from swath.flow.results.contents import require_all
from swath.flow.results.publishing import folder_for
from swath.flow.results.temporary import require_one_version, temporary_in
from swath.flow.specs import interpreters, scripts
from swath.flow.specs.link_copies import inputs_to_copy
from swath.flow.specs.packing import CallPacker
from swath.flow.specs.staging import choose_names
from swath.flow.workers.snapshot import arguments_with_snapshot, with_snapshot
from swath.flow.workflow_run import FlowTask, WorkflowRun
from swath.formats.manifest import Kind
from swath.formats.spec import Item, Spec, encode, encode_plain
from swath.model.conda import Conda
from swath.model.settings import Layer, Settings, refuse_placeholders
from swath.model.slips import placeholder_in_shell
from swath.model.tasks import ProcessInfo


class Definition(NamedTuple):
    """Holds a process as its decorator made it. Keys may hash its name, fields and module."""

    name: str
    kind: Kind
    function: Callable[..., Any]
    parameters: Parameters
    layer: Layer  # the decorator's settings


class Template:
    """Makes the tasks of one process in one run, once its keyword arguments are known."""

    def __init__(
        self,
        run: WorkflowRun,
        name: str,
        definition: Definition,
        settings: Settings,
        conda: Conda | None,
        constants: Mapping[str, Any],
        has_items: bool,
    ) -> None:
        _, kind, function, parameters, _ = definition
        refuse_placeholders(settings, parameters.names.__contains__, in_check=True)
        self.run = run
        self.outputs = DeclaredOutputs(settings.output)
        self.constants = {name: parameters.argument(name, each) for name, each in constants.items()}
        self._definition = definition
        self._parameters = parameters
        self._settings = settings
        self._conda = conda
        self._has_items = has_items
        self._is_script = kind is Kind.SCRIPT
        self._open_names = [name for name in parameters.names if name not in constants]
        self._defaults = {
            name: parameters.argument(name, parameters.defaults[name])
            for name in self._open_names
            if name in parameters.defaults
        }
        self._requests = Requests(settings, run.configuration.rules)
        self._name = name
        self._check = settings.check_command
        self.keys = keys = KeyMaker(
            run, name, kind, function, parameters, settings, conda, self.constants
        )
        self._reach, self._scripts = keys.reach, keys.scripts
        self._names_scripts = bool(self._is_script or self._check or self._scripts.in_setup)
        self._names_scripts |= bool(self._reach.programs(NO_CLUES))
        self.constant_files = self._reach.constants.files
        self._packer = CallPacker(run.files, self.constants, self.constant_files)
        self.returns_values = not (self._is_script or self.outputs.are_declared)
        self._program = b""
        if not self._is_script:
            self._program = self._packer.program(
                function, parameters.wanting_paths, self.returns_values
            )
        has_more = self.constant_files or self._names_scripts or not self._requests.fixed
        self._has_plain_tasks = self.returns_values and keys.has_plain_keys and not has_more

    @cached_property
    def process(self) -> ProcessInfo:
        """Describe the process, but only once its first tasks have told which modules they need."""
        program = self._program and with_snapshot(self._program, self._reach.snapshot)
        kind, settings = self._definition.kind, self._settings
        upstream = self.run.watch.upstream if settings.temporary else {}
        followers = frozenset(name for name in upstream if self._name in upstream[name])
        return ProcessInfo(
            self._name,
            settings,
            kind,
            in_scratch=True,
            program=program,
            pool=self.run.pool_for(settings),
            conda=self._conda,
            requests_vary=not self._requests.fixed,
            followers=followers,
        )

    def begin(self, index: int, position: bytes, item: Any) -> FlowTask:
        """Make a task of an item, as far as that needs no look at a file."""
        arguments = self._parameters.fill(item, self._open_names) if self._has_items else {}
        if self._defaults:
            arguments = self._defaults | arguments
        if self._parameters.takes_any:
            arguments = {k: v for k, v in arguments.items() if k not in self.constants}
        digest, files, clues = self._reach.of_arguments(arguments)
        return FlowTask(index, position, item, arguments, digest, files, clues)

    def complete(self, task: FlowTask) -> None:
        """Give a task its outputs' patterns, its inputs' names, its script, key and resources."""
        if self._has_plain_tasks and not (task.files or task.clues):
            task.key, task.resources = self.keys.plain_key(task.digest), self._requests.fixed
            task.is_plain = True
            return
        arguments = self.all_arguments(task) if self.constants else task.arguments
        inputs: Sequence[bytes] = ()
        if self.outputs.has_files:
            task.patterns = self.outputs.patterns(fields := self.fields(task))
            if isinstance(self._settings.publish, str):  # a bad value should show before the work
                folder_for(self._settings.publish, fields, self.constants)
        if task.files or self.constant_files:
            inputs = self.keys.identities(task.files)  # before the user's function can open one
            files, reserved = [*self.constant_files, *task.files], plain_names(task.patterns)
            task.names = choose_names(files, reserved, arguments.values())
        if self._is_script:
            task.script = self._script(task, arguments)
        if self._names_scripts or task.clues:
            task.named = self._named_scripts(task, arguments)
        task.key = key_of(self.keys.parts(task, arguments, inputs))
        task.resources = self._requests.fixed or self._requests.of(arguments)

    def packed_bytes(self, task: FlowTask) -> int:
        return sum(content_of(file).packed_bytes for file in (*self.constant_files, *task.files))

    def all_arguments(self, task: FlowTask) -> dict[str, Any]:
        return task.arguments | self.constants

    def fields(self, task: FlowTask) -> Mapping[str, Any]:
        """Return the values that `{field}` can name."""
        return merged(task.item if isinstance(task.item, dict) else {}, self.all_arguments(task))

    def spec(self, task: FlowTask) -> bytes:
        """Encode the spec of a task that has to run. This needs the inputs themselves."""
        if task.is_plain:
            body, shared_values = self._packer.body(task.arguments, task.names)
            if not shared_values:
                return encode_plain(self._label(task), body)
            return encode(Spec(self._label(task), body, inputs=shared_values))
        inputs = self._inputs(task) if task.names else []
        check = guard = self._scripts.guard(task.named) if task.named else ""
        if self._check:
            check += scripts.assignments(self.all_arguments(task), task.names, strict=False)
            check += self._check
        if interpreter := self._is_script and interpreters.interpreter_of(task.script):
            launcher = interpreters.launcher(
                interpreter, task.script, self.all_arguments(task), task.names
            )
            body = os.fsencode(guard + launcher)
        elif self._is_script:
            variables = scripts.assignments(self.all_arguments(task), task.names, strict=True)
            body = os.fsencode(guard + variables + task.script)
        else:
            arguments = task.arguments
            if task.clues:
                arguments = arguments_with_snapshot(arguments, self._reach.snapshot_for(task.clues))
            body, shared_values = self._packer.body(arguments, task.names)
            inputs += shared_values
        patterns = task.patterns
        if task.lineage:
            patterns = [pattern._replace(lineage=task.lineage) for pattern in patterns]
        label, check_bytes = self._label(task), os.fsencode(check) if check else b""
        return encode(Spec(label, body, check_bytes, inputs, patterns))

    def _inputs(self, task: FlowTask) -> list[Item]:
        require_all(contents := list(map(content_of, task.names)))
        if self.run.has_temporary:
            require_one_version(contents)
            self.run.temporary_files.note_found(temporary_in(contents))
        own: Collection[str] = ()
        if self._is_script:
            own = inputs_to_copy(task.script, self.all_arguments(task), task.names, task.patterns)
        return [
            content_of(file).item()._replace(name=name, copied=name in own)
            for file, name in task.names.items()
        ]

    def _label(self, task: FlowTask) -> bytes:
        shown = []
        for name, value in (task.arguments or self.constants).items():
            shown.append(f"{name}={value if type(value) is int and value < 1e99 else _show(value)}")
        return f"{self._definition.name}({', '.join(shown)})".encode(errors="backslashreplace")

    def _script(self, task: FlowTask, arguments: dict[str, Any]) -> str:
        is_flat = are_scalars(arguments)
        staged = arguments if is_flat else scripts.as_staged(arguments, task.names)
        script = self._definition.function(**staged)
        if not isinstance(script, str) or "\0" in script:
            raise Mistake(
                f"it returned {brief(script)}, which is not a script. Return the script as text, "
                "or use @swath.python."
            )
        scripts.refuse_bash_names(script, arguments, is_check=False)
        if interpreters.interpreter_of(script):
            return textwrap.dedent(script).strip("\n")
        if not is_flat:
            scripts.refuse_bare_lists(script, arguments)
        if "{" in script and (
            found := placeholder_in_shell(script, arguments.__contains__, named_only=True)
        ):
            raise Mistake(
                f'its script has {found}, which nothing fills in. Write "${found}" for the '
                "argument, or put literal braces in single quotes."
            )
        return textwrap.dedent(script).strip("\n") if "\n" in script else script

    def _named_scripts(self, task: FlowTask, arguments: dict[str, Any]) -> tuple[str, ...]:
        finder = self._scripts
        found = list(finder.in_setup)
        if interpreter := self._is_script and interpreters.interpreter_of(task.script):
            found += finder.in_script(join([*interpreter, "-c", task.script]), {})
            given = [each for each in arguments.values() if isinstance(each, str)]
            found += finder.in_texts(interpreters.texts_in(task.script) + given)
        elif self._is_script:
            found += finder.in_script(task.script, arguments)
        if self._check:
            scripts.refuse_bash_names(self._check, arguments, is_check=True)
            found += finder.in_script(self._check, arguments)
        if texts := not self._is_script and self._reach.programs(task.clues):
            found += finder.in_texts(texts)
        for file in task.names if self._is_script or texts else ():
            if type(content := content_of(file)) is Given and content.name.endswith(ENDINGS):
                found += finder.used_by(content.path)
        return tuple(sorted(set(found))) if found else ()


def _show(value: Any) -> str:
    if type(value) is str and len(shown := repr(value[:LONGEST_BRIEF])) <= LONGEST_BRIEF:
        return shown  # as `brief` would, only sooner
    return f"<{value.name}>" if isinstance(value, File) else brief(value)
