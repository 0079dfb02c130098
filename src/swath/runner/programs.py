"""Starts a command that is only a program and its words without a shell, as `make` does.

No task may be able to tell. So bash itself is asked which names it would look up as files, and what
environment it would pass on. Whatever is in doubt, or fails to start, is left to bash.
"""

from __future__ import annotations

import os
import re
import stat
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

# A script of `swath map` sets a variable for each value, and then has the command with those.
_VALUE = rb"""(?:[\w@%+=:,./-]+|(?:'[^']*'|"'")+)"""
_ASSIGNMENTS = re.compile(rb"((?:_swath\d+=%b ?)+); " % _VALUE)
_ASSIGNMENT = re.compile(rb"(_swath\d+)=(%b)" % _VALUE)
_VARIABLE = re.compile(rb"\$\{(_swath\d+)\}")
_PIECE = rb"""[\w@%%+=:,./\x80-\xff-]|'[^']*'|"(?:[^"$`\\]|%b)*\"""" % _VARIABLE.pattern
_WORD = re.compile(rb"(?:%b)+" % _PIECE)
_PLAIN = re.compile(rb"%b(?: +%b)* *" % (_WORD.pattern, _WORD.pattern))
_QUOTED = re.compile(rb"""'([^']*)'|"([^"]*)\"""")
# With these, bash does more at its start, or looks for programs in another way.
_STEERING = re.compile(
    rb"BASH_(ENV|COMPAT|XTRACEFD)|(SHELL|BASH)OPTS|POSIXLY_CORRECT|EXECIGNORE|_swath\d+"
)
_LOCALES = (b"LC_ALL", b"LC_CTYPE", b"LANG")
_TASKS_OWN = (b"SWATH_INDEX", b"SWATH_ATTEMPT", b"SWATH_MEMORY_MB", b"SWATH_IN", b"SWATH_OUT")
_MOST_NAMES = 16
_LEAST_GLIBC = [2, 24]  # before that, posix_spawn does not say that a program could not start

Start = tuple[bytes, list[bytes], dict[bytes, bytes]]  # a path, its words and its environment


def words_of(script: bytes) -> list[bytes] | None:
    """Return a script's words as bash would read them, or None if it is more than one program."""
    values = {}
    if assigned := _ASSIGNMENTS.match(script):
        for name, value in _ASSIGNMENT.findall(assigned[1]):
            values[name] = _QUOTED.sub(rb"\1\2", value) if b"'" in value else value
        script = script[assigned.end() :]
    try:
        return [form % values for form in _forms_of(script)] or None
    except KeyError:
        return None


@lru_cache(16)
def _forms_of(command: bytes) -> list[bytes]:
    """Return each word without its quotes, as a form in which `%` fills in the variables."""

    def unquoted(match: re.Match[bytes]) -> bytes:
        return match[1] or _VARIABLE.sub(rb"%(\1)b", match[2] or b"")

    words = [each[0] for each in _WORD.finditer(command)] if _PLAIN.fullmatch(command) else []
    return [_QUOTED.sub(unquoted, word.replace(b"%", b"%%")) for word in words]


class Programs:
    """Works out how bash would start a plain command, for one slot's environment."""

    def __init__(self, bash: Sequence[bytes], environment: dict[bytes, bytes]) -> None:
        self._bash = bash
        self._environment = environment
        self._is_file: dict[bytes, bool] = {}  # by name
        self._folders = environment.get(b"PATH", b"").split(b":")
        self._passed_on: dict[bytes, bytes] | None = None
        # In an encoding such as GBK, the last byte of a letter can look like a quote.
        locale = next(filter(None, map(environment.get, _LOCALES)), b"C")
        self._takes_any_bytes = bool(re.fullmatch(rb"(?i)C|POSIX|.*\.utf-?8", locale))

    def start_for(self, script: bytes) -> Start | None:
        if self._passed_on == {} or not (self._takes_any_bytes or script.isascii()):
            return None
        if not ((words := words_of(script)) and (path := self._find(words[0]))):
            return None
        if self._passed_on is None:
            self._passed_on = self._ask_for_environment()
        if passed_on := self._passed_on:
            for name in filter(self._environment.__contains__, _TASKS_OWN):
                passed_on[name] = self._environment[name]
            passed_on[b"_"] = path
        return (path, words, passed_on) if passed_on else None

    def _find(self, name: bytes) -> bytes | None:
        if b"=" in name or name.startswith(b"%"):  # perhaps an assignment, or a job
            return None
        if b"/" in name:
            return name
        if name not in self._is_file and len(self._is_file) < _MOST_NAMES:
            self._is_file[name] = self._ask(b'type -t -- "$1"', name) == b"file\n"
        for folder in self._folders if self._is_file.get(name) else ():
            if not folder.startswith(b"/"):
                return None
            path = folder + b"/" * (not folder.endswith(b"/")) + name
            if os.access(path, os.F_OK):
                is_program = os.access(path, os.X_OK) and stat.S_ISREG(os.stat(path).st_mode)
                return path if is_program else None
        return None

    def _ask_for_environment(self) -> dict[bytes, bytes]:
        """Return what bash gives a program, in its order. Return nothing if a shell is needed."""
        version = [0]
        with suppress(ValueError, OSError):
            version = list(map(int, re.findall(r"\d+", os.confstr("CS_GNU_LIBC_VERSION") or "")))
        # An older bash stays as the program's parent, which changes how a signal shows.
        status = self._ask(b"_swath1=; /bin/cat /proc/self/stat").split()
        if version < _LEAST_GLIBC or status[3:4] != [b"%d" % os.getpid()]:
            return {}
        variables = self._ask(b"_swath1=; /usr/bin/env -0").split(b"\0")[:-1]
        return dict(each.partition(b"=")[::2] for each in variables)

    def _ask(self, script: bytes, *words: bytes) -> bytes:
        """Return what bash prints, or nothing if it does more than it was asked to."""
        if not any(map(_STEERING.fullmatch, self._environment)):
            with suppress(OSError, ValueError):
                command = [*self._bash, b"-c", script, b"bash", *words]
                done = subprocess.run(
                    command, stdin=subprocess.DEVNULL, capture_output=True, env=self._environment
                )
                return b"" if done.stderr else done.stdout  # such as a warning about the locale
        return b""
