"""`swath.Executor` runs Python calls as tasks, behind the interface of `concurrent.futures`."""

import concurrent.futures
import copy
import math
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from itertools import islice
from time import monotonic
from types import TracebackType
from typing import Any, ParamSpec, TypeVar, Unpack

from msgspec import structs

from swath.api import ipython
from swath.api.config_files import load_configuration
from swath.api.executor_run import ExecutorRun
from swath.driver.intake import Shapes
from swath.executor.source import after_shutdown
from swath.executor.tasks import TaskMaker, Workers
from swath.flow import calls
from swath.flow.calls import SCALARS
from swath.flow.mistakes import Mistake, blame, blaming, brief, callers_line
from swath.formats.manifest import Kind
from swath.model.configuration import Configuration
from swath.model.errors import SwathError, explaining
from swath.model.keywords import CallSettings, ExecutorSettings
from swath.model.settings import DEFINITIONS, Layer, Scope, parse_layer, refuse_placeholders
from swath.model.tasks import ProcessInfo, Task
from swath.model.units import parse_count
from swath.sites import conda

P = ParamSpec("P")
T = TypeVar("T")

_OTHERS = {Scope.WORKFLOW: "the processes of a workflow", Scope.COMMANDS: "commands"}
_MOST_IN_BATCH, _BATCH_SECONDS = 1000, 0.005
_ALSO_FOR_CALLS = ("echo", "cache")


class Executor(concurrent.futures.Executor):
    """Runs Python calls as job arrays. Calls that are made close together leave together.

    Lambdas, closures and the functions of a script or notebook all work. Calls run in the current
    folder. An exception has the remote traceback as its cause. A call that fails in any other way,
    such as by running out of memory, raises `SwathError`.
    """

    def __init__(
        self,
        *,
        name: str | None = None,
        profile: str | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[object] = (),
        max_tasks_per_child: int | None = None,
        progress: bool = False,
        **settings: Unpack[ExecutorSettings],
    ) -> None:
        """Start a run. `settings`, such as `on` and `memory`, stand over swath.toml.

        With `cache=True`, a call that has succeeded before gets its stored result. With a `name`
        too, the jobs of a dead process are taken over. `initializer`, `initargs` and
        `max_tasks_per_child` are as in `ProcessPoolExecutor`. `progress` shows a table of the
        calls, on a terminal or in a notebook.
        """
        where = f"{callers_line()}: Executor"
        layer = _layer_of(settings, where)
        caches = bool(layer.get("cache"))
        if isinstance(initargs, str) or not isinstance(initargs, Iterable):
            raise SwathError(f"{where}: initargs must be a tuple, as in ({brief(initargs)},).")
        initargs = tuple(initargs)
        workers = _workers(initializer, initargs, max_tasks_per_child, where)
        configuration = load_configuration(layer, "Executor", profile)
        refuse_placeholders(configuration.settings, in_check=True)
        joined = ExecutorRun.joined(configuration, name) if caches else None
        self._run = run = joined or ExecutorRun(configuration, name, caches=caches)
        self._hold = run.hold()
        if joined:
            _fit_to_run(configuration, joined.configuration, f"{where}: run {name}")
        if caches and initializer:
            keys, data = run.shared.open_keys(), workers.initializer
            with blaming(where):
                keyed = keys.of(
                    initializer, initargs, {}, data, configuration.settings, None, monotonic()
                )
            workers = workers._replace(keyed=keyed)
        self._maker = self._checked_maker(configuration, workers, caches)
        self._others: list[tuple[Layer, TaskMaker]] = []  # that `options` has made
        self._own_futures: set[Future[Any]] | None = None  # unresolved, if `options` made this one
        self._is_shut_down = False
        if progress:
            run.show_progress()
        if joined:
            run.source.note_wait()
        else:
            run.begin()

    @property
    def _max_workers(self) -> int:
        """Give the number of calls that Dask is to have out, which it reads under this name."""
        settings = self._run.site.settings
        return max(settings.max_running or 0, settings.max_jobs * (settings.pack or 1))

    def options(self, **settings: Unpack[CallSettings]) -> "Executor":
        """Return an executor with these settings over this one's, in the same run and its limits.

        Shutting that one down waits for its own calls, and leaves this one open.
        """
        where = f"{callers_line()}: options"
        layer = _layer_of(settings, where)
        for name in (n for n in layer if DEFINITIONS[n].scope is Scope.RUN):
            raise SwathError(f"{where}: {name!r} holds for a whole run. Give it to Executor.")
        if layer.get("cache") and not self._maker.caches:
            raise SwathError(f"{where} can only turn the cache off. Give cache=True to Executor.")
        maker = next((maker for known, maker in self._others if known == layer), None)
        if not maker:
            own = self._maker.configuration
            configuration = structs.replace(own, settings=own.for_process("", layer))
            refuse_placeholders(configuration.settings, in_check=True)
            caches = bool(layer.get("cache", self._maker.caches))
            maker = self._checked_maker(configuration, self._maker.workers, caches)
            self._others.append((layer, maker))
        other = copy.copy(self)
        other._maker, other._others, other._own_futures = maker, [], set()
        return other

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Schedule `fn(*args, **kwargs)`, with the values that they all have now."""
        run, source = self._run, self._run.source
        if self._is_shut_down or source.is_closed:
            self._raise_if_closed()
        if run.shell:
            run.note_call()
        try:
            future: Future[T] = source.add(*self._maker.call(fn, args, kwargs, source.awaited_at))
        except Mistake as error:
            raise blame(error, f"{callers_line()}: submit") from None
        except Exception as error:
            self._raise_if_closed()
            future = Future()
            future.set_exception(error)
        if self._own_futures is not None:
            self._own_futures.add(future)
            future.add_done_callback(self._own_futures.discard)
        return future

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """Call `fn` on each item, and yield the results in order. `chunksize` changes nothing.

        With `buffersize`, items are read only so far ahead of the results that have been taken.
        """
        if buffersize is not None:
            with explaining(f"{callers_line()}: map: buffersize"):
                buffersize = parse_count(buffersize)
        give_up = None if timeout is None else monotonic() + timeout
        rows, futures = zip(*iterables, strict=False), deque[Future[T]]()
        self._submit_rows(fn, islice(rows, buffersize), futures)
        if buffersize is None:
            return _results(futures, give_up, self._maker.caches, None)
        me = weakref.ref(self)  # so that an executor which is dropped still shuts down

        def top_up() -> None:
            if executor := me():
                executor._submit_rows(fn, islice(rows, 1), futures)

        return _results(futures, give_up, self._maker.caches, top_up)

    def cancel(self, future: Future[Any]) -> bool:
        """End one call, queued or running, and no other. Return False if it had finished."""
        if not (self._run.source.cancel(future) or (isinstance(future, Future) and future.done())):
            raise SwathError(
                f"{callers_line()}: cancel: {brief(future)} is no future of this executor."
            )
        return future.cancelled()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more calls. `cancel_futures` also takes back those that are queued."""
        self._close(cancel_futures)
        try:
            if wait:
                self._wait()
        except KeyboardInterrupt:
            if not ipython.shell():  # where the program goes on, and may wait again
                self._cancel_all()
            raise

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if isinstance(error, KeyboardInterrupt):
            self._cancel_all()
            return
        try:
            self._close(cancel_futures=False)
            self._wait()
        except KeyboardInterrupt:
            self._cancel_all()
            raise

    def _submit_rows(
        self, function: Any, rows: Iterator[tuple[Any, ...]], futures: deque[Future[Any]]
    ) -> None:
        """Submit a call for each row. While rows come quickly and are simple, many go at once."""
        size = 1
        while True:
            began_at, batch, plain = monotonic(), list[tuple[Any, ...]](), None
            try:
                for args in islice(rows, size):
                    batch.append(args)
                    # The next item may be this very object, changed, or may be slow to come.
                    if (
                        not SCALARS.issuperset(map(type, args))
                        or monotonic() > began_at + _BATCH_SECONDS
                    ):
                        break
                if len(batch) > 1 and self._own_futures is None and not self._is_shut_down:
                    with suppress(Exception):  # which each call then gets
                        plain = self._maker.plain_calls(function, batch)
            finally:
                if plain:
                    futures += self._run.source.add_all(*plain)
                else:
                    futures += [self.submit(function, *args) for args in batch]
            if not batch:
                return
            size = min(2 * len(batch), _MOST_IN_BATCH) if self._maker.never_varies(function) else 1

    def _checked_maker(
        self, configuration: Configuration, workers: Workers, caches: bool
    ) -> TaskMaker:
        """Fit the settings to the site, or refuse them now: the driver would end the whole run."""
        if self._run.site.limits.machine and configuration.settings.linger is None:
            warm = configuration.settings.replace(linger=math.inf)
            configuration = structs.replace(configuration, settings=warm)
        maker = TaskMaker(self._run.shared, configuration, workers, caches)
        if maker.conda:
            conda.prepare(self._run.site, maker.conda)
        if resources := maker.fixed_resources:
            process = ProcessInfo("", configuration.settings, Kind.CALL)
            silent = structs.replace(self._run.site, say=lambda _: None)  # the driver will say it
            Shapes(silent).of(Task(process, 0, b"", resources))
        return maker

    def _raise_if_closed(self) -> None:
        self._run.source.raise_if_closed()
        if self._is_shut_down:
            raise after_shutdown()

    def _close(self, cancel_futures: bool) -> None:
        self._is_shut_down = True
        if self._own_futures is None:
            self._run.source.close(cancel=cancel_futures)
        elif cancel_futures:
            for future in self._own_futures.copy():
                future.cancel()

    def _wait(self) -> None:
        if self._own_futures is None:
            self._run.wait()
        elif not self._run.is_own_thread():
            concurrent.futures.wait(self._own_futures.copy())

    def _cancel_all(self) -> None:
        """Cancel the jobs after an interrupt, unless a restarted kernel is to take them over."""
        if self._run.can_be_taken_over and ipython.interrupted_to_restart():
            return
        self._is_shut_down = True
        if self._own_futures is None:
            self._run.interrupt()
        for future in list(self._own_futures or ()):
            self._run.source.cancel(future)


def _layer_of(settings: Mapping[str, object], where: str) -> Layer:
    layer = parse_layer(settings, where)
    for name in (n for n in layer if n not in _ALSO_FOR_CALLS and DEFINITIONS[n].scope in _OTHERS):
        raise SwathError(f"{where}: only {_OTHERS[DEFINITIONS[name].scope]} have {name!r}.")
    if layer.get("cache") == "content":
        raise SwathError(f'{where}: only a workflow has cache="content". Give cache=True.')
    return layer


def _workers(
    initializer: object, initargs: tuple[object, ...], most_calls: int | None, where: str
) -> Workers:
    if most_calls is not None:
        with explaining(f"{where}: max_tasks_per_child"):
            most_calls = parse_count(most_calls)
    if initializer is None:
        return Workers(b"", most_calls)
    if not callable(initializer):
        raise SwathError(
            f"{where}: initializer is {brief(initializer)}, which cannot be called. "
            "Give the function itself, and its arguments as initargs."
        )
    with explaining(f"{where}: the initializer cannot be sent to the nodes", Exception):
        return Workers(calls.pickled((initializer, initargs)), most_calls)


def _fit_to_run(configuration: Configuration, runs_own: Configuration, where: str) -> None:
    """Prepare a configuration for a run that has begun, or refuse it."""
    for name in (n for n, each in DEFINITIONS.items() if each.scope is Scope.RUN):
        if getattr(configuration.settings, name) != getattr(runs_own.settings, name):
            raise SwathError(
                f"{where} still goes on in this process, with another value of {name}. "
                "Shut that executor down first, or give this one another name."
            )
    if runs_own.expand:
        configuration.expand_images_with(runs_own.expand)


def _results(
    futures: deque[Future[T]],
    give_up: float | None,
    are_cached: bool,
    top_up: Callable[[], None] | None,
) -> Iterator[T]:
    """Yield results as `map` does. An interrupt cancels no cached call: it can be collected."""
    try:
        while futures:
            if top_up:
                top_up()
            yield futures[0].result(None if give_up is None else give_up - monotonic())
            futures.popleft()
    except KeyboardInterrupt:
        if are_cached:
            futures.clear()
        raise
    finally:
        for future in futures:
            future.cancel()
