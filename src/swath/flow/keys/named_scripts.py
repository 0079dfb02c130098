"""Finds the project's own scripts that a task names, and those that they name or import in turn."""

import ast
import glob
import os
import re
import stat
import warnings
from collections import ChainMap
from collections.abc import Mapping
from functools import cache, lru_cache
from shlex import quote

from swath.flow.items import members_of
from swath.flow.keys.clues import LOADERS
from swath.flow.keys.modules import imports_in
from swath.flow.keys.project import Listings, is_software, workflow_files
from swath.flow.keys.script_reading import (
    ENDINGS,
    MAKEFILES,
    Reading,
    ScriptReader,
    Variables,
    as_pattern,
    expanded,
    module_files,
    paths_spelt_in,
    variables_in,
    words_in,
)
from swath.flow.specs.scripts import cksum, edit_guard
from swath.flow.workflow_run import WorkflowRun
from swath.model.settings import Settings

_Assigned = tuple[tuple[str, tuple[str, ...]], ...]


class NamedScripts:
    """Finds the scripts of one process's tasks in one run, and gives their paths in order."""

    def __init__(self, run: WorkflowRun, process: str, settings: Settings) -> None:
        self._modules = modules = run.modules
        self._watch = run.watch
        self._process = process
        self._project = sorted({os.getcwd(), *map(os.path.dirname, workflow_files())})
        self._run: set[str] = set()  # those that are surely run, and not only mentioned
        self._listings = Listings()
        self._reader = reader = ScriptReader(self._project, self._listings)
        self._scripts_at = lru_cache(4096)(self._find_at)
        self._is_suspect = lru_cache(4096)(self._may_lead_to_script)
        self._is_folder = lru_cache(4096)(os.path.isdir)
        self._is_worth_reading = lru_cache(256)(self._may_name_any)
        self._in_text = lru_cache(256)(self._find)
        self._with_nested = lru_cache(256)(self._add_nested)
        self.guard = lru_cache(256)(self._guard)
        self._checksum = cache(lambda path: cksum(modules.read(path) or b""))
        self._variables: Variables = {name: (value,) for name, value in os.environ.items()}
        for name, value in settings.env.items():
            self._variables[name] = tuple(expanded(value, self._variables))
        reading = reader.read("\n".join(settings.setup), Reading(self._variables, (os.getcwd(),)))
        self.in_setup = self._add_nested(self._scripts(reading), (), reading.bases)
        for path in self.in_setup:  # what these set holds for the tasks
            text = os.fsdecode(modules.read(path) or b"")
            reader.read(text, Reading(self._variables, (os.path.dirname(path),)))

    def paths_in(self, script: str, arguments: Mapping[str, object]) -> tuple[set[str], set[str]]:
        """Return the paths that a script may read and those that it writes, as patterns."""
        given = {n: (str(v),) if type(v) is int else _texts_of(v) for n, v in arguments.items()}
        reading = self._reader.read(script, Reading(ChainMap(given, self._variables), ()))
        read = reading.named.keys() - reading.written
        return set(map(as_pattern, read)), set(map(as_pattern, reading.written))

    def in_script(self, script: str, arguments: Mapping[str, object]) -> tuple[str, ...]:
        given: _Assigned = ()
        for name, value in arguments.items():
            if type(value) is not int and name in script and (texts := _texts_of(value)):
                given += ((name, texts),)
        return self._in_text(script, given, ()) if self._is_worth_reading(script, given) else ()

    def in_texts(self, texts: list[str]) -> tuple[str, ...]:
        """Return those that a function with these texts may start."""
        places = (os.path.join(each, text) for each in self._project for text in ["", *texts])
        existing = filter(self._listings.may_exist, dict.fromkeys(map(os.path.normpath, places)))
        folders = tuple(filter(self._is_folder, existing))
        lines = [f"{quote(text)} {quote(text.replace('*/', '').lstrip('/'))}" for text in texts]
        lines += (f"python -m {quote(text)}" for text in texts if "-m" in texts)
        return self._in_text("\n".join(lines), (), folders)

    def used_by(self, path: str) -> tuple[str, ...]:
        """Return those that a script uses which counts already, being an input."""
        real = os.path.realpath(path)
        return tuple(each for each in self._in_text(quote(real), (), ()) if each != real)

    def _guard(self, paths: tuple[str, ...]) -> str:
        """Return the bash that fails if a script that is run is not as the key has it."""
        run = [path for path in paths if path in self._run and path.isprintable()]
        sums = {p: self._checksum(p) for p in run if not self._watch.changed_last_time(p)}
        return edit_guard(sums) if sums else ""

    def _may_name_any(self, script: str, given: _Assigned) -> bool:
        """Say whether a script needs a close reading. This quick test spares most of them."""
        texts = [script, *(text for _, values in given for text in values)]
        for name in variables_in(script):
            texts += self._variables.get(name, ())
        text = " ".join(texts).replace("/dev/", "")
        if "~" in text or "python" in text or "PATH" in script:
            return True
        if "/" in text and not self._has_only_data(script, given):
            return True
        return self._reader.names_program(text, self._variables)

    def _has_only_data(self, script: str, given: _Assigned) -> bool:
        """Say whether a script's paths are all spelt out, and none leads to a script."""
        if "$" in script:
            script, *others = expanded(script, ChainMap(dict(given), self._variables))
            if others or "=" in script or any(" " in e for _, values in given for e in values):
                return False
        return not any(map(self._is_suspect, words_in(script)))

    def _may_lead_to_script(self, word: str) -> bool:
        paths = paths_spelt_in(word)
        return paths is None or any(self._find_at(path, False) for path in paths)

    def _find(self, text: str, given: _Assigned, folders: tuple[str, ...]) -> tuple[str, ...]:
        own = dict(given)
        reading = self._reader.read(text, Reading(ChainMap(own, self._variables), folders))
        if not (named := self._scripts(reading)):
            return ()
        exported = tuple((name, values) for name, values in own.items() if name.isupper())
        return self._with_nested(named, exported, reading.bases)

    def _add_nested(
        self, named: tuple[str, ...], exported: _Assigned, bases: tuple[str, ...]
    ) -> tuple[str, ...]:
        variables = ChainMap(dict(exported), self._variables)
        found, written = sorted(named), set[str]()
        roots = list(map(os.path.dirname, found))
        for path in found:
            data = self._modules.read(path) or b""
            if b"\0" in data:  # a compiled program
                continue
            own = [os.path.dirname(os.path.realpath(path)), os.path.dirname(path)]
            reading = self._reader.read(os.fsdecode(data), Reading(variables, (*own, *bases)))
            more = list(self._scripts(reading))
            written |= reading.written
            if path.endswith(".py") or b"python" in data.partition(b"\n")[0]:
                import_path = self._reader.import_path(variables, own)
                imported = self._imported(data, [*own, *roots, *import_path])
                self._run.update(imported if path in self._run else ())
                more += imported
            found += sorted(set(more) - set(found))
        kept = tuple(sorted(set(found) - (written - set(named))))
        for path in kept:
            self._watch.add_script(self._process, path)
        return kept

    def _scripts(self, reading: Reading) -> tuple[str, ...]:
        named = (each for each in reading.named.items() if each[0] not in reading.written)
        found = {path for each in named for path in self._scripts_at(*each)}
        return tuple(sorted(found - reading.written))

    def _find_at(self, path: str, is_run: bool) -> list[str]:
        paths = [path] if self._listings.may_exist(path) else []
        if path.endswith(ENDINGS) and "*" in (pattern := as_pattern(path)):
            paths += (p for p in glob.glob(pattern) if os.path.realpath(p) not in workflow_files())
        return [each for each in paths if self._looks_like_script(each, is_run)]

    def _looks_like_script(self, path: str, is_run: bool) -> bool:
        try:
            status = os.stat(path)
            if not stat.S_ISREG(status.st_mode) or is_software(os.path.dirname(path)):
                return False
            is_inside = any(os.path.realpath(path).startswith(f"{f}/") for f in self._project)
            if not is_inside and status.st_uid != os.getuid():
                return False
            if status.st_mode & 0o111 and not is_run:
                with open(path, "rb") as file:
                    is_run = file.read(4).startswith((b"#!", b"\x7fELF") if is_inside else b"#!")
        except (OSError, ValueError):
            return False
        if is_run:
            self._run.add(path)
        return is_run or path.endswith((*ENDINGS, *MAKEFILES))

    def _imported(self, source: bytes, folders: list[str]) -> list[str]:
        """Return the files that a Python script may import. The first folder is its own."""
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(source)
        except (SyntaxError, ValueError):
            return []
        words = set(re.findall(r"sys\.path|\w+", os.fsdecode(source)))
        files = list(self._modules.python_files(folders[0])) if words & LOADERS else []
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and node.level:
                start = os.path.normpath(os.path.join(folders[0], *[".."] * (node.level - 1)))
                near = (f"{node.module or ''}.{each.name}".lstrip(".") for each in node.names)
                files += module_files(near, [start])
        if "sys.path" in words:
            every = (path for each in self._project for path in self._modules.python_files(each))
            folders = [*folders, os.path.dirname(folders[0]), *map(os.path.dirname, every)]
        names = list(imports_in(tree, None))
        files += module_files(names, list(dict.fromkeys(folders)))
        files += (each.path for name in names for each in self._modules.reached(name).values())
        return [path for path in files if os.path.realpath(path) not in workflow_files()]


def _texts_of(value: object) -> tuple[str, ...]:
    return tuple(each for each in members_of(value) if isinstance(each, str))
