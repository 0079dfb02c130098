"""Undoes what a call did to its worker, so that the next call finds all as the first one did."""

from __future__ import annotations

import _signal as signal  # type: ignore[import-not-found]  # which `signal` calls
import ctypes
import fcntl
import gc
import io
import os
import resource
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial, wraps
from typing import Any

from ..leftovers import processes

# Far from those that a call is given, so that one which closes ours cannot reuse their numbers.
_FIRST_PRIVATE_DESCRIPTOR = 200

_Undo = Callable[[], object]

libc = ctypes.CDLL(None)


def private_copy(descriptor: int) -> int:
    lowest = min(_FIRST_PRIVATE_DESCRIPTOR, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)
    return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, lowest)


class Streams:
    """Flushes and restores the standard streams: descriptors, Python's objects and C's buffer."""

    def __init__(self) -> None:
        self._copies = [private_copy(number) for number in range(3)]
        self.pipes = self._copies[1:]  # of output and error output
        self._own: Sequence[Any] = sys.stdin, sys.stdout, sys.stderr
        self._own[1].reconfigure(line_buffering=True)
        self._encoding = self._own[1].encoding
        self._lowest_free = 0
        self._wrappers: list[object] = []
        self._c_stdout = ctypes.c_void_p(None)  # which stands for all of C's streams
        with suppress(ValueError):
            self._c_stdout = ctypes.c_void_p.in_dll(libc, "stdout")

    def renew(self, paths: Sequence[bytes]) -> None:
        """Write to other pipes from now on, since a leftover holds the present ones."""
        for number, path in enumerate(paths, 1):
            descriptor = os.open(path, os.O_WRONLY)
            os.dup2(descriptor, self._copies[number], inheritable=False)
            os.dup2(descriptor, number)
            os.close(descriptor)

    def restore(self, thoroughly: bool = False) -> bool:
        """Flush the streams and put them back. Return False if they are beyond repair."""
        first, second, third = self._copies
        os.close(lowest_free := os.dup(first))
        if thoroughly or lowest_free != self._lowest_free:  # a file was left open
            self._lowest_free = lowest_free
            _flush_reopened_streams()
        stdin, stdout, stderr = self._own
        if sys.stdout is not stdout or sys.stderr is not stderr or sys.stdin is not stdin:
            self._put_back()
        libc.fflush(self._c_stdout)
        try:
            stdout.flush()
            stderr.flush()
            intact = not stdin.closed
        except (OSError, ValueError):
            intact = False  # the worker ends, which flushes what is left
        os.dup2(first, 0)
        os.dup2(second, 1)
        os.dup2(third, 2)
        if intact and stdout.encoding != self._encoding:
            stdout.reconfigure(encoding=self._encoding)
        return intact

    def _put_back(self) -> None:
        for stream, own in zip((sys.stdin, sys.stdout, sys.stderr), self._own):
            with suppress(Exception):
                stream.flush()
                if stream is not own and stream.buffer is own.buffer:
                    self._wrappers.append(stream)  # dropping it would close that buffer
        sys.stdin, sys.stdout, sys.stderr = self._own


def _flush_reopened_streams() -> None:
    """Flush files such as /dev/stdout, whose buffer would empty into a later call's output."""
    links = processes.open_for_writing(os.getpid())
    streams = links.get(1), links.get(2)
    reopened = {
        n for n, link in links.items() if 2 < n < _FIRST_PRIVATE_DESCRIPTOR and link in streams
    }
    for each in gc.get_objects() if reopened else ():
        with suppress(Exception):
            if type(each) in (io.TextIOWrapper, io.BufferedWriter) and each.fileno() in reopened:
                each.flush()


class Changes:
    """Notes and undoes a call's changes to variables, signals, timers, the umask and limits.

    The functions that change them are watched, which costs nothing in a call that uses none.
    What a module does while it is imported stays, since no later call would do it again.
    """

    def __init__(self) -> None:
        self.watching = False
        self._undo: dict[tuple[object, ...], _Undo] = {}
        self._putenv, self._variables = os.putenv, os.environb._data  # type: ignore[attr-defined]
        self._watch(os, "putenv", _variable, key="variable")
        self._watch(os, "unsetenv", _variable, key="variable")
        self._watch(os, "umask", _umask)
        self._watch(signal, "signal", _handler, key="handler")
        self._watch(signal, "pthread_sigmask", _blocked_signals)
        self._watch(signal, "alarm", lambda *_: partial(signal.alarm, 0))
        self._watch(signal, "setitimer", lambda n, *_: partial(signal.setitimer, n, 0), key="timer")
        self._watch(resource, "setrlimit", _limit, key="limit")
        if hasattr(os, "sched_setaffinity"):
            self._watch(os, "sched_setaffinity", _affinity)

    def set_variable(self, name: bytes, value: bytes) -> None:
        """Do what `os.environb` would, in a third of the time."""
        self._putenv(name, value)
        self._variables[name] = value

    def undo(self) -> bool:
        """Undo the call's changes, and say whether that worked."""
        self.watching = False
        try:
            while self._undo:
                self._undo.popitem()[1]()
        except (OSError, ValueError, TypeError):
            return False
        return True

    def _watch(
        self, module: Any, name: str, make_undo: Callable[..., _Undo], key: str = ""
    ) -> None:
        """Wrap a function to note its undoing. With `key`, its first argument says what changes."""
        original = getattr(module, name)

        @wraps(original)
        def watched(*arguments: Any, **named: Any) -> Any:
            if not self.watching or _is_importing():
                return original(*arguments, **named)
            self.watching, undo = False, None
            with suppress(Exception):  # the function itself will refuse such arguments
                undo = make_undo(*arguments)
            self.watching = True
            result = original(*arguments, **named)
            if undo:
                self._undo.setdefault((key, arguments[0]) if key else (name,), undo)
            return result

        for home in (module, sys.modules[original.__module__], sys.modules.get("signal")):
            if getattr(home, name, None) is original:
                setattr(home, name, watched)


def _is_importing() -> bool:
    frame: Any = sys._getframe()
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None


def _variable(name: Any, *_: object) -> _Undo:
    name = os.fsencode(name)
    value = os.environb.get(name)

    def undo() -> None:
        os.environb[name] = value or b""
        if value is None:
            del os.environb[name]

    return undo


def _umask(mask: int) -> _Undo:
    return partial(os.umask, os.umask(mask))


def _handler(number: int, *_: object) -> _Undo:
    return partial(signal.signal, number, signal.getsignal(number))


def _blocked_signals(*_: object) -> _Undo:
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    return partial(signal.pthread_sigmask, signal.SIG_SETMASK, blocked)


def _limit(kind: int, *_: object) -> _Undo:
    return partial(resource.setrlimit, kind, resource.getrlimit(kind))


def _affinity(*_: object) -> _Undo:
    return partial(os.sched_setaffinity, 0, os.sched_getaffinity(0))
