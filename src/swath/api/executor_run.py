"""This module runs the driver behind an `Executor` on a thread, and ends it with the program."""

import atexit
import os
import sys
import threading
import weakref
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from shlex import join
from typing import TYPE_CHECKING

from swath.api import ipython
from swath.api.on_end import running_on_end
from swath.api.session import Work, open_driver, open_site
from swath.driver.loop import Driver
from swath.executor.future import RemoteTraceback
from swath.executor.source import CallSource
from swath.executor.tasks import SharedByMakers
from swath.model.configuration import Configuration
from swath.model.errors import SwathError, say
from swath.model.faults import explaining_faults
from swath.model.tasks import Outcome
from swath.model.units import plural
from swath.report.text import one_line, what_happened
from swath.state.tasks import TaskState

if TYPE_CHECKING:
    from swath.report.call_progress import InNotebook, OnTerminal

# The runs that another executor of this process can join, by `_address`.
_joinable: dict[tuple[object, ...], "ExecutorRun"] = {}


class Broken(BrokenProcessPool, SwathError):
    """The run behind an executor ended before its calls did."""


class Hold:
    """The executors of one run share a hold on it. Once they are all dropped, it shuts down."""


class ExecutorRun:
    """This is one run with its driver. It never refers to an executor, so those can be dropped."""

    def __init__(self, configuration: Configuration, name: str | None, *, caches: bool) -> None:
        """Open the site. The run starts with `begin`."""
        self.configuration = configuration
        self.site = site = open_site(configuration)
        self.source = CallSource(_describe, self._may_end)
        self.shared = SharedByMakers(configuration, site.folder, lambda: site.files)
        self.can_be_taken_over = caches and name is not None
        self._work = Work("Executor", "executor", os.urandom(8), name, self.can_be_taken_over)
        self._address = _address(configuration, name)
        self._thread = threading.Thread(target=self._drive, name="swath-driver", daemon=True)
        self._begun: Future[None] = Future()
        self._driver: Driver | None = None
        self._over = threading.Event()  # Ctrl-C can leave `join` believing that a thread has ended
        self._is_interrupted = False
        self._hold: weakref.ref[Hold] | None = None
        self._progress: InNotebook | OnTerminal | None = None
        self.shell = ipython.shell()
        self._cell = None

    @staticmethod
    def joined(configuration: Configuration, name: str | None) -> "ExecutorRun | None":
        """Return this process's cached run of that name, open for calls, if it goes on."""
        run = _joinable.get(_address(configuration, name))
        if run and (run._is_interrupted or not run.source.reopen()):
            run._over.wait()
            return None
        return run

    @explaining_faults()
    def begin(self) -> None:
        """Start the driver, or raise what keeps it from starting."""
        self._thread.start()
        self._begun.result()
        atexit.register(self._at_exit, os.getpid())

    def hold(self) -> Hold:
        if not (hold := self._hold and self._hold()):
            self._hold = weakref.ref(hold := Hold())
            weakref.finalize(hold, self.source.close).atexit = False
        return hold

    def show_progress(self) -> None:
        from swath.report.call_progress import InNotebook, OnTerminal

        self._progress = self._progress or (InNotebook() if ipython.is_kernel() else OnTerminal())

    def note_call(self) -> None:
        """Hear that a call is about to be made, perhaps as the first of a cell."""
        if self.shell and self.shell.execution_count != self._cell:
            self._cell = self.shell.execution_count
            self.source.note_wait()
            if self._progress:
                self._progress.begin_cell()

    def interrupt(self) -> None:
        """Cancel the jobs, and wait until they are gone."""
        assert self._driver
        self._is_interrupted = True
        self._driver.interrupt()
        if not self.is_own_thread():
            self._over.wait()

    def is_own_thread(self) -> bool:
        """Say whether this is the driver's thread, as in a callback. It must wait for no call."""
        return threading.current_thread() is self._thread

    def wait(self) -> None:
        if not self.is_own_thread() and self.source.drained.wait() and self.source.is_over:
            self._over.wait()
            atexit.unregister(self._at_exit)

    def _drive(self) -> None:
        reason = trace = None
        try:
            with (
                open_driver(self.site, self.source, self._work) as driver,
                running_on_end(self.site.settings.on_end, driver.summary),
            ):
                if self.can_be_taken_over:
                    _joinable[self._address] = self
                driver.after_step = lambda: self._show(driver, is_busy=self.source.is_busy)
                self._driver = driver
                self._begun.set_result(None)
                try:
                    if driver.run().ending == "stopped":
                        reason = 'a call failed, and on_error is "stop".'
                finally:
                    self._show(driver, is_busy=False)
                if self.shared.keys:
                    self.shared.keys.finish(say)
        except BaseException as error:
            reason = str(error) or repr(error)
            trace = error.__cause__ if isinstance(error.__cause__, RemoteTraceback) else None
            if not self._begun.done():
                self._begun.set_exception(error)
        finally:
            try:
                self.source.abandon(partial(_broken, reason, trace) if reason else None)
            finally:
                if _joinable.get(self._address) is self:
                    del _joinable[self._address]
                self._over.set()

    def _show(self, driver: Driver, *, is_busy: bool) -> None:
        if self._progress:
            self._progress.update(driver.progress, is_busy=is_busy)

    def _may_end(self) -> bool:
        """Say no while jobs that were taken over go on, and no call has run in their place.

        Their calls may be yet to come, as after a slip in a cell that was to collect them.
        """
        assert self._driver
        state = self._driver.state
        at_work = partial(state.tasks.total, TaskState.QUEUED, TaskState.RUNNING)
        unasked = at_work() - at_work(given_only=True)
        if not unasked or state.next_array > state.last_inherited + 1:
            return True
        if not self.source.drained.is_set():
            self._say_what_goes_on(plural(unasked, "earlier call"))
        return False

    def _say_what_goes_on(self, what: str) -> None:
        assert self._driver
        run, flags = self._driver.summary.run, self.configuration.flags_to_find_runs()
        say(
            f"run {run} goes on with {what}. Make the same calls to collect the results, "
            f"or end it with: {join(['swath', 'cancel', *flags, run])}"
        )

    def _at_exit(self, pid: int) -> None:
        """Wait for what is pending, as the standard executors do, but not after Ctrl-C."""
        if pid != os.getpid():
            return
        has_successor = self.can_be_taken_over and ipython.is_exiting()
        if has_successor and self.source.is_busy:
            self._say_what_goes_on("the calls that are in arrays")
            return
        try:
            if not has_successor and isinstance(
                getattr(sys, "last_value", None), KeyboardInterrupt
            ):
                self.interrupt()
            self.source.close()
            self.wait()
        except KeyboardInterrupt:
            self.interrupt()
            raise


def _address(configuration: Configuration, name: str | None) -> tuple[object, ...]:
    settings = configuration.settings
    return os.getpid(), os.getcwd(), settings.host, settings.store, name


def _broken(reason: str, trace: RemoteTraceback | None) -> Broken:
    error = Broken(f"the run ended: {reason}")
    error.__cause__ = trace
    return error


def _describe(outcome: Outcome) -> str:
    return f"call {outcome.index}, {one_line(outcome.label)}, {what_happened(outcome.result)}"
