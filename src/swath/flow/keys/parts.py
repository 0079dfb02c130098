"""A task's key is a hash of named parts. Start here to learn why a task ran again.

A task is reused if an earlier success has the same key. So it runs again for one of four reasons:

- No earlier task with its key succeeded, or equal tasks of this run have used up those that did.
- Reuse was off, by `--fresh` or `cache=False`.
- One of its output files was needed, and is gone from the store or has changed there.
- A part of its key has changed. The journal has a short digest of each part of a task that ran
  (`model.origins`), so `--dry-run` can name it. docs/reuse.md tells users what counts.

These are the parts, each with the module beside this one that works it out:

    code               a `python` function, with the functions and values it reaches  fingerprint
    script             a `shell` process's script, as its function returned it
    argument NAME      the value, from the item or from a keyword                     fingerprint
    input NAME         a user's file by path, size and time; an output by its task    stamps
                       with `cache="content"`, as its content was when first seen     by_content
    input names        where the inputs lie in the task's folder
    outputs            the patterns, with their fields filled in
    setting NAME       one of `SETTINGS_IN_KEY`                                       fingerprint
    variables in env   the caller's variables that a value of `env` names
    container          its options, and the image if that is a file                   stamps
    conda              the packages that are asked for, or that an environment's folder has
    annotations        which parameters get a `Path`, if the code can tell
    modules            the project's modules that are loaded by name or path          reach
    script PATH        each of the project's scripts that the task names              named_scripts
    held paths         files that are no inputs, but whose `Path` the task holds      held_paths
    real paths         where the inputs are, if nothing else says so and the task may follow links

An output counts by the key of the task that made it, so a change reaches all tasks downstream. It
also counts by its bytes if it is small, or else by the execution that first made it. Code counts by
its bytecode, which differs between minor versions of Python. Where it is unclear whether something
matters, it counts: that costs a rerun, and never a stale result.

Stores hold these keys, so the bytes of the parts and their order must never change. Names are not
hashed. A new part must be empty for every task whose key was complete without it.
"""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property, lru_cache
from hashlib import blake2b
from typing import Any
from zlib import crc32

from swath.flow.binding import Parameters
from swath.flow.calls import SCALARS
from swath.flow.files import File, Given, content_of
from swath.flow.items import are_scalars, files_in
from swath.flow.keys.by_content import Unread
from swath.flow.keys.clues import NO_CLUES
from swath.flow.keys.definitions import Detail
from swath.flow.keys.function_text import text_of
from swath.flow.keys.named_scripts import NamedScripts
from swath.flow.keys.reach import Reach
from swath.flow.specs.scripts import sorted_dicts
from swath.flow.workflow_run import FlowTask, WorkflowRun
from swath.formats import env_values, fields
from swath.formats.manifest import Kind
from swath.model.conda import Conda
from swath.model.settings import Settings
from swath.model.tasks import KEY_BYTES, make_key

# These can change what a task gives. Resources and `on` cannot.
SETTINGS_IN_KEY = ("container", "env", "setup", "output", "check")
_OF_A_SESSION = ("PATH", "TMPDIR", "LD_LIBRARY_PATH")  # which differ from one login to the next
_FOLLOWS_LINKS = re.compile(r"\b(?:realpath|readlink|normalizePath|abs_path|resolve\()")

Parts = dict[str, Sequence[bytes]]  # by name, in the order in which they are hashed
# These are recorded by their members.
_COMPOSITE = frozenset(
    {"process", "code and settings", "keyword arguments", "keyword inputs"}
    | {"arguments", "inputs", "input names", "scripts"}
)


def key_of(parts: Parts) -> bytes:
    data: list[bytes] = []
    for part in parts.values():
        data += part
    return make_key(*data)


def short_digest(part: Iterable[bytes]) -> int:
    """Return a digest that only explains. If two collide, a reason is lost, and never a result."""
    return crc32(b"\0".join(part))


def storable(name: str) -> str:
    return name.encode(errors="backslashreplace").decode()


@lru_cache(256)
def _part_for(argument: str) -> str:
    return storable(f"argument {argument}")


class KeyMaker:
    """Makes the keys of one process in one run. What its tasks share is hashed only once."""

    def __init__(
        self,
        run: WorkflowRun,
        name: str,
        kind: Kind,
        function: Callable[..., Any],
        parameters: Parameters,
        settings: Settings,
        conda: Conda | None,
        constants: Mapping[str, Any],
        folder: str = "",
    ) -> None:
        """`folder` is where the tasks run, unless each has a folder of its own."""
        self._run = run
        self._constants = constants
        self._folder = os.getcwd() + os.sep
        self._is_script = is_script = kind is Kind.SCRIPT
        self._check = settings.check_command
        values = {each: getattr(settings, each) for each in SETTINGS_IN_KEY}
        self._code_and_settings = {f"setting {each}": value for each, value in values.items()}
        self._code_and_settings["code"] = None if is_script else function
        self.reach = reach = Reach(
            run, name, function, list(values.values()), constants, is_script, folder
        )
        self.scripts = NamedScripts(run, name, settings)
        run.stamps.look_ahead(map(content_of, reach.constants.files))
        paths = [each for each in parameters.defaults.values() if not isinstance(each, str)]
        reach.inputs.update(map(str, files_in([parameters.argument("", each) for each in paths])))
        sees_types = not is_script and reach.details & Detail.TYPES
        self.stamps: Mapping[str, bytes] = run.stamps
        self._shared: Parts = {
            "kind": [kind.encode()],
            "code and settings": [reach.code.digest],
            "keyword arguments": [reach.constants.digest],
            "inputs in the code": self.identities(reach.code.files),
            "keyword inputs": self.identities(reach.constants.files),
            "modules": reach.outside(NO_CLUES),
            "variables in env": _encoded(map(run.project.in_key, _callers_variables(settings.env))),
            "container": self._container(settings),
            "annotations": _encoded(sorted(parameters.wanting_paths) if sees_types else ()),
            "conda": [b"conda", conda.identity] if conda else [],
        }
        self._process_when_sorted = cache(self._sort_constants)
        self._by_content = settings.cache == "content"
        if self._by_content:  # only now, since no file has been read yet
            self.stamps = reach.by_content = run.by_content

    @cached_property
    def _process(self) -> list[bytes]:
        if self._by_content:
            self._shared["inputs in the code"] = self.identities(self.reach.code.files)
            self._shared["keyword inputs"] = self.identities(self.reach.constants.files)
        return [key_of(self._shared)]

    def require_contents(self, task: FlowTask) -> None:
        """Raise `Unread` if a key that counts content has to wait for one of a task's inputs."""
        files = [*self.reach.code.files, *self.reach.constants.files, *task.files]
        self._run.by_content.require(map(content_of, files))

    def identities(self, files: Iterable[File]) -> list[bytes]:
        """Return what each input counts as. Raise `Mistake` for one that is not there."""
        return [content_of(file).identity(self.stamps) for file in files]

    def parts(self, task: FlowTask, arguments: dict[str, Any], inputs: Sequence[bytes]) -> Parts:
        """Return a task's parts, given all its arguments and the identities of its own files."""
        reach = self.reach
        parts: Parts = {"process": self._process, "arguments": (task.digest,)}
        if task.patterns:
            parts["outputs"] = _encoded(pattern.glob for pattern in task.patterns)
        if task.names:
            parts["inputs"] = inputs
            parts["input names"] = _encoded(map(self._run.project.in_key, task.names.values()))
        if self._is_script:
            parts["script"] = (os.fsencode(self._run.project.in_key(task.script)),)
        if task.clues:
            parts["modules"] = reach.outside(task.clues)
        if task.clues or reach.reads_paths:
            parts["held paths"] = reach.of_paths(task.clues, arguments)
        if task.named:
            parts["scripts"] = list(map(self._run.modules.digest_of_file, task.named))
        if reach.script_paths and any(map(task.script.__contains__, reach.script_paths)):
            named, written = self.scripts.paths_in(task.script, arguments)
            parts["held paths in the script"] = reach.of_script(named, written, task.named)
        if (self._by_content or self._run.project.has_moved) and self._asks_for_real_paths(task):
            parts["real paths"] = self._real_paths(task)
        if self._is_script and not are_scalars(arguments):
            self._disregard_order(task, arguments, parts)
        return parts

    @cached_property
    def has_plain_keys(self) -> bool:
        """Say whether a task with no file, output or clue has only its arguments for parts."""
        is_placed = self._by_content or self._run.project.has_moved
        return not (
            self._is_script or is_placed or self.reach.reads_paths or self.reach.script_paths
        )

    def plain_key(self, arguments: bytes) -> bytes:
        """Return what `key_of` would for such a task's parts, in a fraction of the time."""
        (process,) = self._process
        joined = fields.PAIR.pack(2, len(process), len(arguments)) + process + arguments
        return blake2b(joined, digest_size=KEY_BYTES).digest()

    def function_text(self) -> str:
        """Return the source of a Python process's function, if that is known."""
        function = self._code_and_settings["code"]
        return text_of(function, self._run.modules.read) if function else ""

    def shared_digests(self) -> dict[str, int]:
        """Return a short digest of each part that the process's tasks share, but for its inputs."""
        digests = _digests_of(self._shared) | self._of_arguments(self._constants, "")
        for name, value in self._code_and_settings.items():
            digests[name] = crc32(self.reach.digest_of(value))
        return digests

    def digests(self, task: FlowTask) -> dict[str, int]:
        """Return a short digest of each of a task's own parts, but for its inputs."""
        digests = self._of_arguments(task.arguments, task.script)
        if task.is_plain:
            return digests
        try:
            parts = self.parts(task, {**task.arguments, **self._constants}, ())
        except Unread:  # a path that it holds has changed since its key was made
            return digests
        if len(parts) > 2:
            digests |= _digests_of(parts)
        for path, digest in zip(task.named, parts.get("scripts", ()), strict=True):
            digests[storable(f"script {path.removeprefix(self._folder)}")] = crc32(digest)
        return digests

    def _of_arguments(self, arguments: Mapping[str, Any], script: str) -> dict[str, int]:
        """Here a file counts only by where it is, so that an edited one is the same argument."""
        digests = {}
        for name, value in arguments.items():
            if type(value) is str or (type(value) is int and abs(value) < 1e99):
                data = ascii(
                    self._run.project.in_key(value) if type(value) is str else value
                ).encode()
            elif isinstance(value, File):
                data = self._whereabouts(value)
            else:
                if self._is_script and type(value) not in SCALARS:
                    value = sorted_dicts(script + self._check, {name: value}).get(name, value)
                digest, files, _ = self.reach.of_arguments({name: value})
                data = b"\0".join([digest, *map(self._whereabouts, files)])
            digests[_part_for(name)] = crc32(data)
        return digests

    def _asks_for_real_paths(self, task: FlowTask) -> bool:
        """Say whether a task may learn where its inputs lie, which a link otherwise hides."""
        if self._is_script:
            return bool(task.names and _FOLLOWS_LINKS.search(task.script))
        return bool(task.names) and self.reach.asks_for_real_paths(task.clues)

    def _real_paths(self, task: FlowTask) -> list[bytes]:
        project = self._run.project
        given = (path for file in task.names for path in content_of(file).given_paths())
        return _encoded([project.folder] * project.has_moved + [*given] * self._by_content)

    def _whereabouts(self, file: File) -> bytes:
        content = content_of(file)
        is_users = isinstance(content, Given)
        return os.fsencode(str(file).removeprefix(self._folder) if is_users else content.name)

    def _container(self, settings: Settings) -> list[bytes]:
        if not settings.container:
            return []
        parts = list(map(self._run.project.in_key, settings.container_options))
        if os.path.isfile(image := os.path.expanduser(settings.container)):
            parts.append(repr(self._run.stamps.state_of(os.path.abspath(image))))
        return _encoded(parts)

    def _disregard_order(self, task: FlowTask, arguments: dict[str, Any], parts: Parts) -> None:
        """Count a script's dicts as if they were sorted, unless the task has run as it is."""
        dicts = sorted_dicts(task.script + self._check, arguments)
        if dicts and not self._run.link.knows(key_of(parts)):
            own = {name: dicts.get(name, each) for name, each in task.arguments.items()}
            parts["process"] = [self._process_when_sorted(frozenset(dicts.keys() - own.keys()))]
            parts["arguments"] = [self.reach.of_arguments(own)[0]]

    def _sort_constants(self, names: frozenset[str]) -> bytes:
        dicts = sorted_dicts("", {name: self._constants[name] for name in names})
        digest = self.reach.digest_of({**self._constants, **dicts})
        return key_of(self._shared | {"keyword arguments": [digest]})


def _digests_of(parts: Parts) -> dict[str, int]:
    return {n: short_digest(part) for n, part in parts.items() if part and n not in _COMPOSITE}


def _callers_variables(env: Mapping[str, str]) -> list[str]:
    parts = []
    for name, value in env.items():
        if not env_values.is_literal(name, value):
            others = set(re.findall(r"\$\{?(\w+)", value)) - {name, *_OF_A_SESSION}
            parts += [name, *(os.environ.get(each, "") for each in sorted(others))]
    return parts


def _encoded(texts: Iterable[str]) -> list[bytes]:
    return list(map(os.fsencode, texts))
