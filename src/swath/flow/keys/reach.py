"""Finds all that the tasks of one process reach outside their values, for their keys.

`fingerprint` hashes values and leaves clues. This follows those to the project's files: modules
that are loaded by name or path, paths that are no inputs, and scripts that a function starts.
"""

import os
import zlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property, lru_cache, partial
from typing import Any

from swath.flow.files import File
from swath.flow.items import are_scalars
from swath.flow.keys.by_content import ContentStamps
from swath.flow.keys.clues import LONGEST_NAME, NO_CLUES, Clues, HeldText
from swath.flow.keys.definitions import Detail
from swath.flow.keys.fingerprint import Fingerprints
from swath.flow.keys.held_paths import HeldPaths, may_read
from swath.flow.keys.modules import ProjectModule
from swath.flow.keys.path_uses import Use
from swath.flow.keys.project import import_folders, module_name, workflow_files
from swath.flow.keys.reached_code import ReachedCode
from swath.flow.mistakes import Mistake
from swath.flow.workers.snapshot import Snapshot
from swath.flow.workflow_run import WorkflowRun
from swath.model.tasks import make_key

_TEXTS = int(Detail.TEXTS)
_MOST_LOOSE_BYTES = 4 * 1024 * 1024  # of files that travel only because code may load any
_FOLLOW_LINKS = ("resolve", "realpath", "readlink")
_MOST_SPELT = 16  # of the shared folders in which each task has its own files looked at


class Reach:
    """Hashes the code and values of one process in one run, and follows their clues.

    `settings` has the values of those settings that are in the key.
    """

    def __init__(
        self,
        run: WorkflowRun,
        process: str,
        function: Callable[..., Any],
        settings: list[Any],
        constants: Mapping[str, Any],
        is_script: bool,
        folder: str = "",
    ) -> None:
        self._modules = modules = run.modules
        self._watch = run.watch
        self._process = process
        self._progress = 0
        self.by_content: ContentStamps | None = None  # for a process that counts content
        self._state_of = cache(partial(run.watch.state_of, process))
        self._paths = lru_cache(256)(
            lambda code: HeldPaths(self._states_of, code.uses, code.texts, run.project)
        )
        self._of_texts = lru_cache(256)(self._find_of_texts)
        self._loaded = lru_cache(256)(self._fingerprint_loaded)
        self._fingerprints = Fingerprints(modules, function, folder)
        self.forget_definitions = self._fingerprints.forget_definitions
        self._code_of = lru_cache(256)(partial(ReachedCode, modules))
        # A script counts as it is written out, so its function does not.
        common = [None if is_script else function, settings], constants
        self._of_common = cache(lambda details: [self._fingerprints.of(e, details) for e in common])
        self.details = 0
        while True:
            self.code, self.constants = self._of_common(self.details)
            clues = self.code.clues | self.constants.clues
            self._code_clues = _of_code(clues)
            self._sent = self._code_of(self._code_clues)
            if (wanted := self.details | _details(self._sent, clues)) == self.details:
                break
            self.details = wanted
        # Most tasks of a process have the same clues.
        self._code_with = lru_cache(256)(self._find_code)
        self.outside = lru_cache(256)(self._outside)
        self._texts = _held_texts(clues) + self._sent.paths
        self._met = dict(self._sent.sources)  # the modules that any task so far may import
        self._loose: set[str] = set()  # the Python files that any task so far may load
        read = {each for each in self._texts if each.is_path and may_read(self._sent.uses, each)}
        self.reads_paths = bool(read)
        own = getattr(function, "__code__", None)
        self._tails = lru_cache(256)(lambda name: self._sent.uses.tails(name, own))
        self._spelt = sorted(e for e in read if self._tails(e.name) is not None)[:_MOST_SPELT]
        self.inputs: set[str] = set()  # paths that count already
        # The paths that the function may write into its script.
        self.script_paths = self._held_by(function) if is_script else ()

    def digest_of(self, value: Any) -> bytes:
        return self._fingerprints.of(value, self.details).digest

    def of_arguments(self, arguments: dict[str, Any]) -> tuple[bytes, Sequence[File], Clues]:
        if are_scalars(arguments):
            try:
                texts = _texts_in(arguments) if self.details & _TEXTS else NO_CLUES
                if (project := self._modules.project).has_moved:
                    pairs = arguments.items()
                    arguments = {n: project.in_key(v) if type(v) is str else v for n, v in pairs}
                return ascii(arguments).encode(), (), texts
            except ValueError:  # an int of thousands of digits
                pass
        details = self.details
        found = self._fingerprints.of(arguments, details)
        while found.clues:
            if (wanted := details | _details(self._code_with(found.clues), found.clues)) == details:
                break
            found = self._fingerprints.of(arguments, details := wanted)
        if details != self.details:  # code among the arguments may look at what all tasks share
            digests = [each.digest for each in self._of_common(details)]
            if digests != [self.code.digest, self.constants.digest]:
                return found._replace(digest=make_key(found.digest, *digests))
        return found

    def of_paths(self, clues: Clues, arguments: Mapping[str, Any]) -> list[bytes]:
        """Return the key's parts for the paths that one task holds, as they are when it is made."""
        code, texts, _ = self._texts_of(clues) if clues else (self._sent, [], [])
        own = [each for each in texts if each.is_path]
        if not (own or self.reads_paths or code is not self._sent):
            return []
        self._catch_up()
        spelt: dict[HeldText, list[bytes]] = {}
        for path in (*self._spelt, *own) if code is self._sent else ():
            if (tails := self._tails(path.name)) is not None:
                parts = self._paths(code).of_tails(path.text, tails, arguments)
                spelt |= {} if parts is None else {path: parts}
        return [
            *sorted(part for parts in spelt.values() for part in parts),
            *self._of_texts(NO_CLUES, frozenset(spelt).intersection(self._spelt)),
            *(self._of_texts(clues, frozenset(spelt)) if clues else ()),
        ]

    def _find_of_texts(self, clues: Clues, done: frozenset[HeldText]) -> list[bytes]:
        code, *both = self._texts_of(clues)
        texts, shared = ([each for each in some if each not in done] for some in both)
        parts = self._paths(code).of_texts(texts, shared, self.inputs) if texts else []
        return [make_key(*parts)] if parts else []

    def _texts_of(self, clues: Clues) -> tuple[ReachedCode, list[HeldText], list[HeldText]]:
        """Return the code, the texts that the clues bring, and those that all tasks have."""
        if not clues:
            return self._sent, self._texts, []
        code = self._code_with(clues)
        texts = _held_texts(clues)
        if code is not self._sent:
            texts += (each for each in code.paths if each not in self._sent.paths)
        return code, texts, self._texts

    def _outside(self, clues: Clues) -> list[bytes]:
        """Return the key's parts for the code that a task's clues lead to, or with none for all."""
        code, texts, shared = self._texts_of(clues)
        parts = [] if clues and code.parts == self._sent.parts else list(code.parts)
        if not clues or code.loaded.keys() != self._sent.loaded.keys():
            parts += self._loaded(code)
        is_new = not clues or code.loads_any_file != self._sent.loads_any_file
        if code.loads_any_file:
            self._loose.update(files := self._python_files(code, texts, shared, is_new))
            parts += map(self._modules.digest_of_file, files)
        return parts

    def asks_for_real_paths(self, clues: Clues) -> bool:
        """Say whether a function may look where the links to its inputs lead."""
        return not self._code_with(clues).usage.words.isdisjoint(_FOLLOW_LINKS)

    def programs(self, clues: Clues) -> list[str]:
        """Return the texts that may name a program which a function starts."""
        code = self._code_with(clues)
        if not code.starts_programs:
            return []
        held = _held_texts(clues) + self._texts
        uses = code.uses
        # A piece of a text that is built and written to is no text of its own.
        written = [text for text in uses.texts if "*" in text and Use.WRITE in uses.of(text)]
        texts = code.usage.texts.difference(*(text.split("*") for text in written)) | uses.texts
        held += (HeldText(text, text, False) for text in texts if "\n" not in text)
        read = (each for each in held if Use.WRITE not in uses.of(each.name))
        return sorted({each.text for each in read if each.name != "__file__"})

    def of_script(
        self, named: Iterable[str], written: Collection[str], counted: Collection[str]
    ) -> list[bytes]:
        """Return the key's parts for the paths in a script that start with one that is held."""
        held = (each for each in named if each.startswith(self.script_paths))
        self._catch_up()
        return self._paths(self._sent).of_script(held, written, counted)

    @cached_property
    def snapshot(self) -> Snapshot:
        """Gather the project's code that the tasks so far may import, for their program."""
        self._in_program = dict(self._met), set(self._loose)
        return self._snapshot(*self._in_program)

    def snapshot_for(self, clues: Clues) -> Snapshot:
        """Return what a later task may import, and the program lacks."""
        assert self.snapshot
        sources, loose = self._in_program
        code = self._code_with(clues)
        lacking = {name: each for name, each in code.sources.items() if name not in sources}
        files = set()
        if code.loads_any_file:
            texts = _held_texts(clues)
            files = set(self._python_files(code, texts, self._texts, code is not self._sent))
        return self._snapshot(lacking, files - loose)

    def _snapshot(self, sources: dict[str, ProjectModule], loose: set[str]) -> Snapshot:
        paths = {name: source.path for name, source in sources.items()}
        for folder in import_folders() if loose else ():
            for path in sorted(loose):
                name = module_name(path, folder)
                if all(map(str.isidentifier, name.split("."))):
                    paths.setdefault(name, path)
        texts, checksums, room = {}, {}, _MOST_LOOSE_BYTES
        imported = {source.path for source in sources.values()}
        for path in sorted(imported | loose):
            if (data := self._modules.read(path)) is None:
                continue
            room -= 0 if path in imported else len(data)
            if path.endswith(".py") and (path in imported or room > 0):
                texts[path] = texts[os.path.realpath(path)] = data
            else:
                checksums[path] = checksums[os.path.realpath(path)] = zlib.crc32(data)
        paths = {name: path for name, path in paths.items() if path in texts or path in checksums}
        return Snapshot(paths, texts, checksums, bool(loose))

    def _held_by(self, function: Callable[..., Any]) -> tuple[str, ...]:
        with suppress(Mistake):  # it need not be fit to be pickled
            clues = self._fingerprints.of(function, _TEXTS).clues
            held = _held_texts(clues) + self._code_of(_of_code(clues)).paths
            return tuple({each.text for each in held if each.is_path})
        return ()

    def _fingerprint_loaded(self, code: ReachedCode) -> list[bytes]:
        with suppress(Mistake):
            return [self._fingerprints.of(code.loaded, 0).digest] if code.loaded else []
        return []

    def _states_of(self, paths: Iterable[str]) -> dict[str, bytes]:
        states = {path: state for path in paths if (state := self._state_of(path))}
        if self.by_content is None:
            return states
        return self.by_content.of_held(states, partial(self._watch.is_result, self._process))

    def _catch_up(self) -> None:
        if (progress := self._watch.progress_before(self._process)) != self._progress:
            self._progress = progress
            for each in (self._state_of, self._paths, self._of_texts):
                each.cache_clear()

    def _find_code(self, clues: Clues) -> ReachedCode:
        code = self._code_of(self._code_clues | _of_code(clues))
        self._met |= code.sources
        return code

    def _python_files(
        self, code: ReachedCode, texts: list[HeldText], shared: list[HeldText], with_project: bool
    ) -> list[str]:
        """Return the project's Python files, and those wherever the code or a text points."""
        named = {each.text for each in texts}
        folders = [os.getcwd(), *import_folders()]
        places = set(folders) if with_project else set()
        if with_project:
            named |= code.usage.texts | {each.text for each in shared}
        bases = {*folders, *map(os.path.dirname, folders)}
        bases.update(each.text for each in (*texts, *shared) if each.is_path)
        for text in named:
            if any(map(str.isalnum, text)) and "\0" not in text:
                places.update(os.path.normpath(os.path.join(base, text)) for base in bases)
                places.update(os.path.normpath(f"{base}/{text}") for base in bases)
        found = {path for place in places for path in self._modules.python_files(place)}
        own = workflow_files()
        return sorted(path for path in found if os.path.realpath(path) not in own)


def _texts_in(arguments: dict[str, Any]) -> Clues:
    texts = ((name, each) for name, each in arguments.items() if type(each) is str)
    return frozenset(HeldText(t, name, False) for name, t in texts if 0 < len(t) <= LONGEST_NAME)


def _held_texts(clues: Clues) -> list[HeldText]:
    return [each for each in clues if type(each) is HeldText]


def _of_code(clues: Clues) -> Clues:
    return frozenset(each for each in clues if type(each) is not HeldText)


def _details(code: ReachedCode, clues: Clues) -> int:
    has_paths = any(each.is_path for each in _held_texts(clues))
    return code.details | _TEXTS * has_paths
