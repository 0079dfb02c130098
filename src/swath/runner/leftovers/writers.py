"""Waits for the processes that a task left behind, as far as they write its outputs.

    a writer     has an output open, is a process substitution, keeps changing an output, or is a
                 part of the script that redirects to one.
                 It is awaited. If it does next to nothing for long, the task fails.
    a suspect    may yet open one: a part of the script, or a program that was told its name or
                 works in it. It is awaited while it runs or takes a short nap.
    a daemon     is any other, and is left alone.

None of this is even imported unless a task leaves a process behind.
"""

from __future__ import annotations

import math
import os
import re
import signal
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from typing import NamedTuple

from .. import clock
from ..children import Child
from . import processes
from .processes import LinuxProcess
from .task_outputs import LONGEST_NAP_SECONDS, Patience, TaskOutputs

_GRACE_SECONDS = 1.0  # for any that is still starting, or could still print
_AFTER_CHANGE_SECONDS = 2.0
_ENDLESS_LOOP = re.compile(r"\b(while|until)[\s(](?![^;\n]*\bread\b)")
# In the task's own script, a loop counts only if it is sent to the background or is in a function.
_LOOP_IN_BACKGROUND = re.compile(
    r"\bdone\b([\s;]*[)}])*[^\n]*(?<![&>])&(?![&>])|\(\)\s*[{(]|\bfunction "
)
_INTERPRETER = re.compile(r"(ba|da|z|k)?sh|python[\d.]*|perl|ruby")
_SCRIPT_BYTES = 1024 * 1024
_GROUP = re.compile(r"(?<![$<>])\(((?:[^()]|\((?:[^()]|\([^()]*\))*\))*)\)[ \t]*&(?!&)")
_OTHER_WAYS = re.compile(r"(?<![&>|<])&(?![&>])|[<>]\(|\b(coproc|source|eval)\b|(^|\s)\. ")
_PROGRAM = re.compile(r"(?:^|[;|({]|&&|\b(?:do|then|else)\s)\s*(?!do\s)([^\s;|(){}]+)", re.M)
_TARGET = re.compile(r">>?(?![&>]) *([^\s;]+)")
_WATCHING = {
    *("for", "done", "sleep", "kill", "seq", "echo", "date", "du", "df", "free", "ps", "ls"),
    *("uptime", "nvidia-smi"),
}


class Leftovers(NamedTuple):
    """Says how to find the processes that one task left, and what they inherited from it."""

    find: Callable[[], list[LinuxProcess]]
    streams: Sequence[str]  # the task's own standard input, output and error, as links
    session: int | None  # that of the task's shell, if it had one
    on_writer: Callable[[int], None] = lambda pid: None


def await_writers(
    leftovers: Leftovers, outputs: TaskOutputs, child: Child, is_late: Callable[[], bool]
) -> Generator[float, None, str]:
    """Return why the outputs cannot be taken, or nothing. One reason is that it is late."""
    patience, wanted_until, changed_at = Patience(), clock.now() + 0.002, -math.inf
    size_before = None
    while found := leftovers.find():
        look, now = _Snapshot(found, leftovers, outputs), clock.now()
        size = outputs.size() + outputs.stdout * child.printed_bytes
        if size_before not in (None, size):
            changed_at = now
        size_before = size
        writer, what = look.writer(changing=now < changed_at + _AFTER_CHANGE_SECONDS)
        if writer:
            leftovers.on_writer(writer.pid)
        if writer or look.has_active_suspect():
            wanted_until = now + 0.1  # a look can fall between two of its commands
        elif now > wanted_until and (now > patience.began + _GRACE_SECONDS or look.is_calm()):
            break
        cpu_seconds = sum(each.cpu_seconds for each in found)
        if is_late() or patience.has_run_out(cpu_seconds, size):
            if not (writer and what):
                return "a process that it left behind was still at work" * is_late()
            name = os.path.basename(processes.command_line(writer.pid)[0])
            return (
                f"it left {name} behind, which could still write {what} and did not end. "
                "Wait for that process or end it before the task ends"
            )
        yield now + patience.pause()
    return ""


class _Snapshot:
    """Tells writers, suspects and daemons apart by what the leftovers are doing at one moment."""

    def __init__(
        self, found: list[LinuxProcess], leftovers: Leftovers, outputs: TaskOutputs
    ) -> None:
        self._found = found
        self._leftovers = leftovers
        self._outputs = outputs
        self._writing = {p.pid: set(processes.open_for_writing(p.pid).values()) for p in found}
        self._words = {p.pid: processes.command_line(p.pid) for p in found}
        self._suspects = [p for p in found if self._is_suspect(p)]

    def writer(self, *, changing: bool) -> tuple[LinuxProcess | None, str]:
        """Return a writer, if any, and what it writes if that is known."""
        for process in self._found:
            for name in self._outputs.held_by(process.pid).values():
                return process, repr(name)
        for process in filter(self._is_copy_of_task, self._suspects):
            if _always_writes(self._script(process), self._outputs.are_named_in):
                return process, "an output"
        substitutions = list(filter(self._is_substitution, self._found))
        for process in (*substitutions, *(self._suspects if changing else ())):
            if self._prints_output(process):
                return process, "its standard output"
            if process not in substitutions:
                return process, "an output"
        return next(iter(substitutions), None), ""

    def has_active_suspect(self) -> bool:
        endless = {p.pid for p in self._found if self._may_loop_for_ever(p)}
        suspects = {p.pid for p in self._suspects}
        for process in self._found:  # parents come first
            for family in (endless, suspects):
                if process.parent in family:
                    family.add(process.pid)
        return any(map(self._is_active, suspects - endless))

    def is_calm(self) -> bool:
        """Say whether none of them deserves even a moment's grace."""
        streams = set(filter(None, self._leftovers.streams[1:]))
        awake = (p.pid for p in self._found if not self._is_sleep(p.pid))
        return not self._suspects and not any(
            processes.is_running(pid) or self._writing[pid] & streams for pid in awake
        )

    def _is_active(self, pid: int) -> bool:
        if processes.is_running(pid) or self._nap_seconds(pid) <= LONGEST_NAP_SECONDS:
            return True
        return processes.is_running(pid)  # it may have woken between those two looks

    def _is_suspect(self, process: LinuxProcess) -> bool:
        if self._is_sleep(process.pid):
            return False
        words = self._words[process.pid]
        if self._prints_output(process):
            return True
        if not self._outputs.any_files:
            return False
        script = self._script(process)
        if self._is_copy_of_task(process):
            return not _only_watches(script, self._outputs.are_named_in)
        is_told = self._outputs.are_named_in(" ".join([*words[1:], script]))
        return is_told or self._outputs.hold(processes.link(process.pid, "cwd"))

    def _is_copy_of_task(self, process: LinuxProcess) -> bool:
        """Say whether it is a subshell of the script, or an undetached fork of the call."""
        last_words = self._words[process.pid][2:]
        return last_words[:1] == ["pipefail"] or (
            last_words[:1] == ["worker"] and process.session == os.getsid(0)
        )

    def _may_loop_for_ever(self, process: LinuxProcess) -> bool:
        script = self._script(process)
        return bool(
            _ENDLESS_LOOP.search(script)
            and (not self._is_copy_of_task(process) or _LOOP_IN_BACKGROUND.search(script))
        )

    def _is_substitution(self, process: LinuxProcess) -> bool:
        """Say whether it reads the rest of the task's data and, unlike a job, heeds Ctrl-C."""
        source = processes.link(process.pid, "fd/0")
        return (
            process.session == self._leftovers.session
            and not process.ignored_signals >> (signal.SIGINT - 1) & 1
            and source.startswith("pipe:")
            and source != self._leftovers.streams[0]
            and not any(source in links for links in self._writing.values())
        )

    def _prints_output(self, process: LinuxProcess) -> bool:
        return self._outputs.stdout and self._leftovers.streams[1] in self._writing[process.pid]

    def _is_sleep(self, pid: int) -> bool:
        return os.path.basename(self._words[pid][0]) == "sleep"

    def _nap_seconds(self, pid: int) -> float:
        if (seconds := processes.nap_seconds(pid)) is not None:
            return seconds
        with suppress(ValueError, IndexError):
            if self._is_sleep(pid):
                return float(self._words[pid][1].removesuffix("s"))
        return math.inf

    def _script(self, process: LinuxProcess) -> str:
        """Return the text that it runs, if it is an interpreter."""
        program, *arguments = self._words[process.pid]
        if not _INTERPRETER.fullmatch(os.path.basename(program)) or arguments[1:2] == ["worker"]:
            return ""
        if "-c" in arguments or "-e" in arguments:
            return " ".join(arguments)
        name = next((word for word in arguments if word != "pipefail" and word[:1] != "-"), "")
        path = os.path.join(f"/proc/{process.pid}/cwd", name)
        with suppress(OSError):
            if os.path.isfile(path):
                with open(path, "rb") as file:
                    return os.fsdecode(file.read(_SCRIPT_BYTES))
        return ""


def _only_watches(script: str, names_output: Callable[[str], bool]) -> bool:
    """Say whether each of the script's `( ... ) &` groups is a monitor or a watchdog."""
    text = "\n".join(_groups(script))
    targets = " ".join(_TARGET.findall(text))
    may_write = "$" in targets or names_output(targets)
    return bool(text) and not may_write and _WATCHING.issuperset(_PROGRAM.findall(text))


def _always_writes(script: str, names_output: Callable[[str], bool]) -> bool:
    """Say whether each of the script's `( ... ) &` groups redirects to an output."""
    groups = _groups(script)
    return bool(groups) and all(names_output(" ".join(_TARGET.findall(each))) for each in groups)


def _groups(script: str) -> list[str]:
    """Return the script's `( ... ) &` groups, or none if it puts anything else in the background.

    A subshell does not say which group it runs, so what is said of one must hold for all.
    """
    return [] if _OTHER_WAYS.search(_GROUP.sub("", script)) else _GROUP.findall(script)
