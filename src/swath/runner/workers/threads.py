"""Waits for the threads and `multiprocessing` children that a call left at work.

Each is judged by its stack. One that waits for work, sleeps for long or does nothing but sleep is
idle. Of the others, these are awaited: those that have an output within reach, and those that will
end by themselves, if Python would wait for them too or the task has outputs.
"""

from __future__ import annotations

import dis
import gc
import io
import math
import os
import sys
import sysconfig
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import PurePath
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

from .. import clock
from ..leftovers import processes
from ..leftovers.task_outputs import LONGEST_NAP_SECONDS, Patience, TaskOutputs

_GRACE_SECONDS = 0.2  # for one that runs, and may be on its way to work
_MOST_OBJECTS = 2000
_INSTALLED = (sysconfig.get_path("stdlib") + os.sep, "<frozen ")
# Code that names nothing else can only wait and look.
_IDLING = {
    *("time", "sleep", "wait", "is_set", "threading", "Event", "monotonic", "perf_counter"),
    *("os", "path", "pathlib", "Path", "exists", "isfile", "is_file", "getppid", "range", "len"),
}
_PRINTING = {"print", "stdout", "pprint"}
# With no more than these, a thread can watch an output but not write to it.
_WATCHING = {
    *("os", "path", "sys", "exists", "is_file", "isfile", "stat", "st_size", "st_mtime", "getsize"),
    *("listdir", "iterdir", "glob", "len", "list", "sum", "round", "str", "format", "name"),
    *("print", "stderr", "stdout", "flush", "logging", "log", "logger", "info", "debug"),
}
_SERVING = {"queue.py:get", "queues.py:get", "socket.py:accept", "socketserver.py:serve_forever"}


class ThreadsLeft(NamedTuple):
    """Says what the threads that remain after the wait mean for this call and the next."""

    complaint: str = ""  # why the outputs cannot be taken
    meddles: bool = False  # one is left that could reach into the next call


def await_threads(outputs: TaskOutputs) -> ThreadsLeft:
    patience = Patience()
    while True:
        held = outputs.held_by(os.getpid())
        known = {each.ident: each for each in threading.enumerate() if each.native_id}
        del known[threading.get_ident()]
        # First, since looking lets any thread run that only waited for its turn.
        running = {n for n, t in known.items() if processes.is_running(os.getpid(), t.native_id)}
        stacks = sys._current_frames()
        threads = [_Thread(t, stacks[n], n in running) for n, t in known.items() if n in stacks]
        writers = [each for each in threads if each.may_write(outputs, held)]
        workers = [each for each in threads if each.is_finishing(outputs)]
        names = [f"the thread {each.thread.name!r}" for each in writers + workers]
        names += (f"the process {name!r}" for name in _working_children(outputs))
        if not (names or (running and clock.now() < patience.began + _GRACE_SECONDS)):
            return ThreadsLeft(meddles=any(each.meddles for each in threads))
        family = processes.with_descendants([os.getpid()]) if names else []
        cpu_seconds = sum(each.cpu_seconds for each in family) - time.thread_time()
        ends = not all(each.is_endless for each in writers) or len(names) > len(writers)
        if patience.has_run_out(cpu_seconds * ends, outputs.size() * ends) and names:
            doubtful = writers or outputs.any_files or outputs.stdout
            complaint = (
                f"it left {names[0]} behind, which could still write an output and did not end. "
                "Join it or stop it before the function returns"
            )
            return ThreadsLeft(complaint if doubtful else "", meddles=True)
        time.sleep(patience.pause())


def _working_children(outputs: TaskOutputs) -> Iterator[str]:
    """Yield the names of `multiprocessing` children, except idle servers of a pool or manager."""
    if (multiprocessing := sys.modules.get("multiprocessing")) and (
        outputs.any_files or outputs.stdout
    ):
        pools = (getattr(each, "processes", None) for each in threading.enumerate())
        pooled = {pid for each in pools if isinstance(each, dict) for pid in each}
        for child in multiprocessing.active_children():
            serves = child.pid in pooled or "PoolWorker" in child.name or "Manager" in child.name
            if not serves and (not child.daemon or outputs.held_by(child.pid)):
                yield child.name


class _Thread:
    """Judges from one thread's stack whether it may write an output, or is about to end."""

    def __init__(self, thread: threading.Thread, frame: FrameType | None, running: bool) -> None:
        self.thread = thread
        self._running = running
        self._frames: list[FrameType] = []  # the innermost first
        while frame:
            self._frames.append(frame)
            frame = frame.f_back
        self._places = {
            f"{os.path.basename(each.f_code.co_filename)}:{each.f_code.co_name}": each
            for each in self._frames
        }
        self._own = [each for each in self._frames if _is_users(each.f_code)]
        self._names = {name for each in self._own for name in each.f_code.co_names}
        for each in self._own:
            self._names.update(name for name, value in each.f_locals.items() if callable(value))
        if isinstance(thread, threading.Timer):
            code = getattr(thread.function, "__code__", None)
            self._names |= set(
                code.co_names if code else [getattr(thread.function, "__name__", "")]
            )
        self.is_endless = not all(_can_return(each.f_code) for each in self._own)
        self._serves = not running and self._waits_for_work()
        self.meddles = bool(self._names - _IDLING) and not self._serves

    def may_write(self, outputs: TaskOutputs, held: Mapping[int, str]) -> bool:
        if self._serves or self._nap_seconds() == math.inf or (self._own and not self.meddles):
            return False
        if outputs.stdout and self._names & _PRINTING:
            return self._nap_seconds() <= LONGEST_NAP_SECONDS
        if not outputs.any_files:
            return False
        reached = (each for each in self._reach() if _is_output(each, outputs, held))
        return any(type(each) is io.FileIO or not self._only_watches() for each in reached)

    def is_finishing(self, outputs: TaskOutputs) -> bool:
        if self._has_backlog():
            return True
        if self.is_endless or self._nap_seconds() > LONGEST_NAP_SECONDS:
            return False
        if not self.thread.daemon:
            return self.meddles or (self._running and not self._own)
        has_outputs = outputs.any_files or outputs.stdout
        return has_outputs and self.meddles and not any(map(_is_in_loop, self._own))

    def _only_watches(self) -> bool:
        """Say whether its code calls nothing that could open a file by its name."""
        values = {
            name
            for frame in self._own
            for name in frame.f_code.co_names
            if isinstance(frame.f_globals.get(name), (str, PurePath, int, float))
        }
        calls_own = any(callable(each) for frame in self._own for each in frame.f_locals.values())
        return bool(self._own) and not calls_own and self._names - values <= _IDLING | _WATCHING

    def _waits_for_work(self) -> bool:
        if not _SERVING.isdisjoint(self._places):
            return True
        if "base_events.py:run_forever" in self._places:
            return "base_events.py:run_until_complete" not in self._places
        innermost = self._frames[0]
        return self._places.get("thread.py:_worker") is innermost or (
            _last_loaded(innermost.f_code, innermost.f_lasti)[0] in ("get", "accept")
        )

    def _has_backlog(self) -> bool:
        """Say whether it belongs to a pool that has been given more work."""
        if frame := self._places.get("thread.py:_worker"):
            return bool(getattr(frame.f_locals.get("work_queue"), "qsize", int)())
        if frame := self._places.get("pool.py:_handle_results"):
            return bool(frame.f_locals.get("cache"))
        return bool(getattr(self.thread, "pending_work_items", None))

    def _nap_seconds(self) -> float:
        """Return how long it has gone to sleep for, or 0 if that is not known."""
        frame = self._frames[0]
        if self._running:
            return 0
        if self._places.get("threading.py:wait") and frame.f_code.co_name == "wait":
            seconds = frame.f_locals.get("timeout", 0)
            return math.inf if seconds is None else float(seconds)
        if (seconds := processes.nap_seconds(self.thread.native_id or 0)) is not None:
            return seconds
        name, argument = _last_loaded(frame.f_code, frame.f_lasti)
        return argument if name == "sleep" and isinstance(argument, (int, float)) else 0

    def _reach(self) -> Iterator[object]:
        """Yield what it was started with and what its user's code can name, with what they hold."""
        given = ("_args", "_kwargs", "args", "kwargs", "function")
        found: list[Any] = [getattr(self.thread, name, None) for name in given]
        if frame := self._places.get("thread.py:_worker"):
            found.append(getattr(frame.f_locals.get("work_item"), "args", None))
        for frame in self._own:
            found += (*frame.f_locals.values(), *_named_by(frame.f_code, frame.f_globals))
        seen = set()
        for each in found:
            if id(each) in seen or isinstance(each, (type, ModuleType, threading.Thread)):
                continue
            seen.add(id(each))
            yield each
            if isinstance(each, FunctionType):
                if _is_users(each.__code__):
                    found += (each.__closure__, *_named_by(each.__code__, each.__globals__))
            elif len(found) < _MOST_OBJECTS:
                found += gc.get_referents(each)[:_MOST_OBJECTS]


def _named_by(code: CodeType, scope: Mapping[str, object]) -> Iterator[object]:
    yield from code.co_consts
    yield from (scope[name] for name in code.co_names if name in scope)


def _is_output(value: object, outputs: TaskOutputs, held: Mapping[int, str]) -> bool:
    if type(value) is io.FileIO:
        with suppress(ValueError):
            return value.fileno() in held
    return issubclass(type(value), (str, PurePath)) and outputs.are_named_in(str(value)[:4096])


def _is_users(code: CodeType) -> bool:
    path = code.co_filename
    return not (path.startswith(_INSTALLED) or "site-packages" in path or "dist-packages" in path)


@cache
def _can_return(code: CodeType) -> bool:
    return any(step.opname.startswith("RETURN") for step in dis.get_instructions(code))


def _is_in_loop(frame: FrameType) -> bool:
    return any(
        step.opcode in dis.hasjrel and step.argval <= frame.f_lasti < step.offset
        for step in dis.get_instructions(frame.f_code)
        if "NO_INTERRUPT" not in step.opname
    )


@cache
def _last_loaded(code: CodeType, offset: int) -> tuple[object, object]:
    """Return the name of what is being called there, and its argument, if it has at most one."""
    steps = dis.get_instructions(code)
    loads = [step for step in steps if step.offset < offset and step.opname.startswith("LOAD")]
    if loads and loads[-1].argval in ("get", "accept"):
        return loads[-1].argval, None
    return (loads[-2].argval, loads[-1].argval) if len(loads) > 1 else (None, None)
