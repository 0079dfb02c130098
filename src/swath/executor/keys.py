"""Gives the calls of an `Executor` the keys that the tasks of a workflow have.

A workflow looks at its code and files once a run. An executor may live as long as its notebook, in
which both change between calls. So here a function is hashed again whenever its pickle differs, and
the files are looked at again and again.
"""

import inspect
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from types import FunctionType
from typing import Any, NamedTuple

from swath.flow.binding import Parameters
from swath.flow.calls import TRAVELLING_MODULES
from swath.flow.items import are_scalars
from swath.flow.keys.definitions import has_unusual_star
from swath.flow.keys.modules import Modules
from swath.flow.keys.parts import KeyMaker, key_of
from swath.flow.workers.snapshot import Snapshot
from swath.flow.workflow_run import FlowTask, WorkflowRun
from swath.formats.manifest import Kind
from swath.model.conda import Conda
from swath.model.settings import Settings
from swath.model.tasks import make_key

_PROCESS = "a call"  # as messages have it
_MOST_FUNCTIONS = 64
_PAUSE_SECONDS = 0.5  # between calls, after which the files are looked at again
_PAUSE_PER_LOOK = 10  # times what a look took, so that looking costs a tenth of the time at most


class Keyed(NamedTuple):
    """Holds a call's key, and what makes a worker run the very code that is in the key."""

    key: bytes
    snapshot: Snapshot
    guard: str  # a check in bash, which fails if a script has been edited

    def after(self, initializer: "Keyed") -> "Keyed":
        key, snapshot, guard = initializer
        return Keyed(make_key(key, self.key), _joined(snapshot, self.snapshot), guard + self.guard)


class CallKeys:
    """Makes the keys of one run's calls, for any thread."""

    def __init__(self, run: WorkflowRun, folder: str) -> None:
        self._run = run
        run.watch.upstream = {_PROCESS: ()}
        # A relative name means another file in another folder, but a project may move as a whole.
        self._folder, store = folder, run.files.folder
        self._place = os.fsencode(
            os.path.relpath(folder, store) if os.path.isabs(store) else folder
        )
        self._lock = threading.Lock()
        self._functions: dict[tuple[Settings, bytes], _FunctionKeys] = {}
        self._used_at = self._look_at = 0.0

    def of(
        self,
        function: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        pickled: bytes,
        settings: Settings,
        conda: Conda | None,
        awaited_at: float,
    ) -> Keyed:
        """Return a call's key. Files may have changed if its caller waited for a result since."""
        with self._lock:
            began_at = monotonic()
            has_paused = awaited_at >= self._used_at or began_at > self._used_at + _PAUSE_SECONDS
            if looks := has_paused or began_at > self._look_at:
                self._run.modules = Modules(self._run.project)
                self._run.stamps.clear()
            if looks or len(self._functions) >= _MOST_FUNCTIONS:
                self._functions.clear()
            identity = settings, make_key(pickled)
            if identity not in self._functions:
                self._functions[identity] = _FunctionKeys(
                    self._run, self._folder, function, settings, conda
                )
            keyed = self._functions[identity].of(args, kwargs)
            self._used_at = now = monotonic()
            if looks:
                self._look_at = now + (now - began_at) * _PAUSE_PER_LOOK
            return keyed._replace(key=make_key(keyed.key, self._place))

    def finish(self, say: Callable[[str], None]) -> None:
        """Say if calls will not be reused, since a file in their keys has changed meanwhile."""
        with self._lock:
            self._run.watch.finish(say, cure="hold the path as a str")
            self._run.files.published.flush()


class _FunctionKeys:
    """Makes the keys of one function's calls, while the function and the files stay as they are."""

    def __init__(
        self, run: WorkflowRun, folder: str, function: Any, settings: Settings, conda: Conda | None
    ) -> None:
        self._check = settings.check_command
        self._signature = None
        with suppress(TypeError, ValueError):  # a built-in has none
            self._signature = inspect.signature(function, follow_wrapped=False)
        # A function that workers import counts as a value does, with all of its module. By what it
        # reaches, its key would depend on whether this interpreter is older than the last edit.
        travels = type(function) is FunctionType and function.__module__ in TRAVELLING_MODULES
        constants = {}
        if not travels or has_unusual_star(function.__code__):
            function, constants = None, {"function": function}
        no_parameters = Parameters(lambda: None)
        self._keys = KeyMaker(
            run, _PROCESS, Kind.CALL, function, no_parameters, settings, conda, constants, folder
        )
        self._snapshot = self._keys.reach.snapshot

    def of(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Keyed:
        keys, reach, scripts = self._keys, self._keys.reach, self._keys.scripts
        arguments = self._by_name(args, kwargs)
        if not are_scalars(arguments):  # a function among them may see other globals by now
            reach.forget_definitions()
        task = FlowTask(0, b"", None, arguments, *reach.of_arguments(arguments))
        task.names = {file: str(file) for file in task.files}
        named = {*scripts.in_setup, *(scripts.in_script(self._check, {}) if self._check else ())}
        if texts := reach.programs(task.clues):
            named.update(scripts.in_texts(texts))
        task.named = tuple(sorted(named))
        key = key_of(keys.parts(task, arguments, keys.identities(task.files)))
        snapshot = self._snapshot
        if task.clues:
            snapshot = _joined(snapshot, reach.snapshot_for(task.clues))
        return Keyed(key, snapshot, scripts.guard(task.named) if named else "")

    def _by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Name the arguments, since what code does with a path is known by the path's name."""
        with suppress(TypeError):  # the call itself will tell
            if self._signature:
                return dict(self._signature.bind(*args, **kwargs).arguments)
        return {"*": args, "**": kwargs}


def _joined(first: Snapshot, second: Snapshot) -> Snapshot:
    return Snapshot(
        first.paths | second.paths,
        first.sources | second.sources,
        first.checksums | second.checksums,
        first.guards_reading or second.guards_reading,
    )
