"""Finds a running task's outputs, so that its writers can be told from harmless leftovers."""

from __future__ import annotations

import glob
import os
import re
import shlex
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase

from ...formats.spec import OR, Pattern, Spec
from .. import clock
from ..endings import OutputError
from ..storage.matching import match_outputs
from . import processes

PATIENCE_SECONDS = 20.0  # how long a writer may do next to nothing
LONGEST_NAP_SECONDS = 15.0  # what goes to sleep for longer is taken to be idle
_LEAST_CPU_SECONDS = 0.4  # less than this within that patience is next to nothing,
_LEAST_BYTES = 256 * 1024  # as is this


class TaskOutputs:
    """A task's outputs are its declared files, what it stages out, and what its check names."""

    def __init__(self, folder: str, task: Spec, *, stdout: bool) -> None:
        self.stdout = stdout  # whether that is one too
        self.any_files = bool(task.outputs or task.stage_out or task.check)
        self._folder = os.path.realpath(folder)
        self._inputs = task.inputs
        self._patterns = [Pattern(each.glob, 0, None) for each in task.outputs]
        self._patterns += (Pattern(glob.escape(each.name), 0, None) for each in task.stage_out)
        self._checked = _words(os.fsdecode(task.check))

    def held_by(self, pid: int) -> dict[int, str]:
        """Return the names of the outputs that a process has open for writing, by descriptor."""
        links = processes.open_for_writing(pid).items() if self.any_files else ()
        files = [(descriptor, path) for descriptor, path in links if os.path.isfile(path)]
        places = tuple(f"{path}/" for path in self._paths()) if files else ()
        return {
            descriptor: path.removeprefix(f"{self._folder}/")
            for descriptor, path in files
            if f"{path}/".startswith(places)
        }

    def hold(self, path: str) -> bool:
        """Say whether this resolved path is an output, or lies in one."""
        return f"{path}/".startswith(tuple(f"{each}/" for each in self._paths()))

    def are_named_in(self, text: str) -> bool:
        choices = (choice for each in self._patterns for choice in each.glob.split(OR))
        names = [os.path.basename(choice.rstrip("/")) for choice in choices]
        files = self._checked_files()
        if not all(name.strip("*") for name in names):  # which any word would fit
            names, files = [name for name in names if name.strip("*")], self._paths()
        names += (glob.escape(os.path.basename(path)) for path in files)
        return any(
            fnmatchcase(word, name)
            for word in set(re.split(r"""[\s/'"<>|;&()=]+""", text)) | {os.path.basename(text)}
            for name in names
            if word
        )

    def size(self) -> int:
        paths = self._paths()
        paths += [f"{top}/{n}" for path in paths for top, _, names in os.walk(path) for n in names]
        total = len(paths)
        for path in paths:
            with suppress(OSError):
                total += os.path.getsize(path)
        return total

    def _paths(self) -> list[str]:
        names = self._checked_files()
        with suppress(OutputError, OSError):  # collecting them will tell
            replaced = [n for n, *_ in self._inputs if not os.path.islink(f"{self._folder}/{n}")]
            for matches in match_outputs(self._folder, self._inputs, self._patterns, replaced):
                names += matches
        return [os.path.realpath(os.path.join(self._folder, name)) for name in names]

    def _checked_files(self) -> list[str]:
        return [word for word in self._checked if os.path.isfile(os.path.join(self._folder, word))]


class Patience:
    """Times the wait for a task's writers, which goes on for as long as they do real work."""

    def __init__(self) -> None:
        self.began = self._renewed = clock.now()
        self._work: tuple[float, int] | None = None

    def has_run_out(self, cpu_seconds: float, size: int) -> bool:
        """Say whether too little has been done for too long. Both figures count all work so far."""
        cpu_before, size_before = self._work = self._work or (cpu_seconds, size)
        if abs(cpu_seconds - cpu_before) > _LEAST_CPU_SECONDS or size - size_before > _LEAST_BYTES:
            self._renewed, self._work = clock.now(), None
        return clock.now() - self._renewed > PATIENCE_SECONDS

    def pause(self) -> float:
        """Return how long to wait before the next look."""
        return min(0.002 + (clock.now() - self.began) / 10, clock.LONGEST_SLEEP_SECONDS)


def _words(script: str) -> Iterable[str]:
    words: set[str] = set()
    lexer = shlex.shlex(script, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    with suppress(ValueError):  # it reads quotes more simply than bash does
        for word in lexer:
            words.update((word, word.partition("=")[2]))
    return words
