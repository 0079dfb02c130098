"""`swath.Executor` runs Python calls as tasks, with a driver on a thread of its own."""

import atexit
import concurrent.futures
import os
import sys
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future
from functools import partial
from types import TracebackType
from typing import ParamSpec, TypeVar, Unpack

from swath.api.config_files import load_configuration
from swath.api.session import Work, open_driver, open_site
from swath.driver.loop import Driver
from swath.executor.futures import CallSource
from swath.flow.mistakes import Mistake, blame, callers_line
from swath.model.errors import SwathError
from swath.model.faults import explaining_faults
from swath.model.keywords import ExecutorSettings
from swath.model.settings import DEFINITIONS, Scope, parse_layer, refuse_placeholders
from swath.model.tasks import Outcome
from swath.report.text import one_line, what_happened
from swath.sites.base import Site

P = ParamSpec("P")
T = TypeVar("T")

_OTHERS = {Scope.WORKFLOW: "the processes of a workflow", Scope.COMMANDS: "commands"}


class Broken(BrokenExecutor, SwathError):
    """The run behind an executor ended before its calls did."""


class Executor(concurrent.futures.Executor):
    """Runs Python calls as job arrays. Calls that are made close together leave together.

    Lambdas, closures and the functions of a script or notebook all work. Calls run in the current
    folder, and are never cached. An exception has the remote traceback as its cause. A call that
    fails in any other way, such as by running out of memory, raises `SwathError`.
    """

    def __init__(
        self,
        *,
        name: str | None = None,
        profile: str | None = None,
        **settings: Unpack[ExecutorSettings],
    ) -> None:
        """Start a run. `settings`, such as `on` and `memory`, stand over swath.toml."""
        where = f"{callers_line()}: Executor"
        layer = parse_layer(settings, where)
        for unused in (n for n in layer if n != "echo" and DEFINITIONS[n].scope in _OTHERS):
            raise SwathError(f"{where}: only {_OTHERS[DEFINITIONS[unused].scope]} have {unused!r}.")
        configuration = load_configuration(layer, "Executor", profile)
        refuse_placeholders(configuration.settings, in_check=True)
        site = open_site(configuration)
        self._source = CallSource(configuration, lambda: site.files, _describe)
        for resources in self._source.fixed_resources:
            site.backend.check(resources)
        work = Work("Executor", "executor", os.urandom(8), name)
        self._thread = _DriverThread(site, self._source, work)
        self._thread.begin()
        weakref.finalize(self, self._source.close)

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Schedule `fn(*args, **kwargs)`, with the values that they all have now."""
        self._source.raise_if_closed()
        try:
            return self._source.add(fn, args, kwargs)
        except Mistake as error:
            raise blame(error, f"{callers_line()}: submit") from None
        except Exception as error:
            self._source.raise_if_closed()
            failed: Future[T] = Future()
            failed.set_exception(error)
            return failed

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more calls. `cancel_futures` also takes back those that are queued."""
        self._source.close(cancel=cancel_futures)
        if wait:
            self._thread.wait()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if isinstance(error, KeyboardInterrupt):
            self._thread.interrupt()
        self.shutdown()


class _DriverThread(threading.Thread):
    """Runs an executor's driver. It never refers to the executor, so a dropped one shuts down."""

    def __init__(self, site: Site, source: CallSource, work: Work) -> None:
        super().__init__(name="swath-driver", daemon=True)
        self._site = site
        self._source = source
        self._work = work
        self._driver: Future[Driver] = Future()
        self._over = threading.Event()  # Ctrl-C can leave `join` believing that a thread has ended

    @explaining_faults()
    def begin(self) -> None:
        """Raises what keeps the run from starting."""
        self.start()
        self._driver.result()
        atexit.register(self._at_exit, os.getpid())

    def interrupt(self) -> None:
        self._driver.result().interrupt()

    def wait(self) -> None:
        if threading.current_thread() is self:  # from a future's callback
            return
        try:
            self._over.wait()
        except KeyboardInterrupt:
            self.interrupt()
            self._over.wait()
            raise
        finally:
            atexit.unregister(self._at_exit)

    def run(self) -> None:
        reason = None
        try:
            with open_driver(self._site, self._source, self._work) as driver:
                self._driver.set_result(driver)
                if driver.run().ending == "stopped":
                    reason = 'a call failed, and on_error is "stop".'
        except BaseException as error:
            reason = str(error) or repr(error)
            if not self._driver.done():
                self._driver.set_exception(error)
        finally:
            try:
                self._source.abandon(
                    partial(Broken, f"the run ended: {reason}") if reason else None
                )
            finally:
                self._over.set()

    def _at_exit(self, pid: int) -> None:
        """Wait for what is pending, as the standard executors do, but not after Ctrl-C."""
        if pid == os.getpid():
            if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
                self.interrupt()
            self._source.close()
            self.wait()


def _describe(outcome: Outcome) -> str:
    return f"call {outcome.index}, {one_line(outcome.label)}, {what_happened(outcome.result)}"
