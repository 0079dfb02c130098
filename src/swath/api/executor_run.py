"""This module runs the driver behind an `Executor` on a thread, and ends it with the program."""

import atexit
import os
import sys
import threading
import weakref
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from typing import TYPE_CHECKING

from swath.api import ipython
from swath.api.session import Work, open_driver, open_site
from swath.driver.loop import Driver
from swath.executor.future import RemoteTraceback
from swath.executor.source import CallSource
from swath.executor.tasks import SharedByMakers
from swath.model.configuration import Configuration
from swath.model.errors import SwathError, say
from swath.model.faults import explaining_faults
from swath.model.tasks import Outcome
from swath.report.text import one_line, what_happened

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
        self.source = CallSource(_describe)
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
        self._shell = ipython.shell()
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
            weakref.finalize(hold, self._when_dropped).atexit = False
        return hold

    def show_progress(self) -> None:
        from swath.report.call_progress import InNotebook, OnTerminal

        self._progress = self._progress or (InNotebook() if ipython.is_kernel() else OnTerminal())

    def note_call(self) -> None:
        """Hear that a call is about to be made, perhaps as the first of a cell."""
        if self._shell and self._shell.execution_count != self._cell:
            self._cell = self._shell.execution_count
            self.source.note_wait()
            if self._progress:
                self._progress.begin_cell()

    def interrupt(self) -> None:
        assert self._driver
        self._is_interrupted = True
        self._driver.interrupt()

    def is_own_thread(self) -> bool:
        """Say whether this is the driver's thread, as in a callback. It must wait for no call."""
        return threading.current_thread() is self._thread

    def wait(self) -> None:
        if not self.is_own_thread():
            self._over.wait()
            atexit.unregister(self._at_exit)

    def _drive(self) -> None:
        reason = trace = None
        try:
            with open_driver(self.site, self.source, self._work) as driver:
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

    def _is_left_to_the_next(self) -> bool:
        """Say whether IPython is ending, and has jobs that its successor can take over."""
        has_jobs = self.source.is_busy or (self._driver and self._driver.state.arrays)
        return self.can_be_taken_over and bool(has_jobs) and ipython.is_exiting()

    def _when_dropped(self) -> None:
        if not self._is_left_to_the_next():
            self.source.close()

    def _at_exit(self, pid: int) -> None:
        """Wait for what is pending, as the standard executors do, but not after Ctrl-C."""
        if pid != os.getpid():
            return
        if self._is_left_to_the_next():
            say(f"the jobs of run {self._work.name} go on. The same calls will collect them.")
            return
        try:
            if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
                self.interrupt()
            self.source.close()
            self.wait()
        except KeyboardInterrupt:
            self.interrupt()
            self.wait()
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
