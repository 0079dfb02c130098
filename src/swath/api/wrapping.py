"""This module runs a command whose calls of `sbatch` become the tasks of one run."""

import os
import signal
import subprocess
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from shlex import join
from shutil import which

from swath.api.bridging import open_bridge
from swath.api.on_end import running_on_end
from swath.api.session import Work, interrupt_on_ctrl_c, open_driver
from swath.bridges.slurm.queue import Queue
from swath.bridges.slurm.server import programs, serving
from swath.driver.loop import Driver
from swath.model.configuration import Configuration
from swath.model.errors import SwathError, explaining, say
from swath.model.units import plural
from swath.report.ending import describe_ending
from swath.report.watching import watching
from swath.store.job_book import JobBook
from swath.transport.private import private_folder

# With these a client hands over all its jobs, and not a hundred at a time.
_WIDE_WINDOWS = {"NXF_EXECUTOR_QUEUESIZE": "100000"}
_OWN_COMMANDS = ("sbatch", "squeue", "sacct", "scancel", "srun")


def wrap(
    command: Sequence[str],
    configuration: Configuration,
    name: str | None,
    *,
    resume: bool,
    quiet: bool,
) -> int:
    """Run the command and all its jobs, and return the exit status of `swath wrap`."""
    if command and command[0] not in _OWN_COMMANDS and not which(command[0]):
        raise SwathError(
            f"cannot run {command[0]}: there is no such program, or it is not executable."
        )
    site, requests = open_bridge(configuration)
    queue = Queue(requests, site.files, site.environment, on_slurm=site.settings.on == "slurm")
    work = Work(join(["wrap", *command]), "wrap", b"wrap", name, adopt=resume)
    with open_driver(site, queue.source, work) as driver, ExitStack() as stack:
        lease, summary = driver.lease, driver.summary
        book = JobBook(site.store, lease.run)
        with queue.lock:
            queue.open(book, resume=resume)
        # The same for a driver that takes over, so that a command which has lived on can go on.
        socket_path = f"{private_folder()}/wrap-{lease.salt:08x}"
        path = os.pathsep.join([book.install(programs(socket_path)), *os.get_exec_path()])
        stack.enter_context(running_on_end(site.settings.on_end, summary))
        stack.enter_context(serving(queue, socket_path))
        child = _Child(command, {**_WIDE_WINDOWS, **site.environment, "PATH": path}, driver.wake)
        try:
            with interrupt_on_ctrl_c(driver), ExitStack() as display:
                driver.after_step = partial(_await_command, child, driver, queue, display, quiet)
                driver.run()
        finally:
            queue.close()
            child.end(is_interrupted=summary.ending == "interrupted")
        summary.has_failed_otherwise = bool(child.status)
    if queue.never_started and not quiet:
        say(f"{plural(queue.never_started, 'job')} could never start, since a dependency failed.")
    if summary.failed or not quiet:
        say(describe_ending(summary, configuration.flags_to_find_runs()))
    if summary.ending == "interrupted":
        return 128 + signal.SIGINT
    return child.status or int(bool(queue.late_failures))


def _await_command(
    child: "_Child", driver: Driver, queue: Queue, display: ExitStack, quiet: bool
) -> None:
    """Once the command has exited, wait for the jobs that it left, and use its terminal."""
    if child.status is None:
        return
    driver.catch_up()
    queue.command_has_ended()
    driver.after_step = lambda: None
    if not quiet:
        display.enter_context(watching(driver))


class _Child:
    """This is the user's command, if there is one."""

    def __init__(
        self, command: Sequence[str], environment: dict[str, str], on_exit: Callable[[], None]
    ) -> None:
        self.status = None if command else 0
        self._ended = threading.Event()
        if command:
            with explaining(f"cannot run {command[0]}", OSError):
                self._process = subprocess.Popen(command, env=environment, close_fds=False)
            threading.Thread(target=self._await, args=[on_exit], daemon=True).start()

    def end(self, *, is_interrupted: bool) -> None:
        """Have it end if the run has, and wait while it cancels its jobs or saves its state."""
        if self.status is not None:
            return
        if not (is_interrupted and _has_terminal()):  # whose Ctrl-C it has had as well
            self._process.send_signal(signal.SIGINT if is_interrupted else signal.SIGTERM)
        self._ended.wait()

    def _await(self, on_exit: Callable[[], None]) -> None:
        code = self._process.wait()
        self.status = code if code >= 0 else 128 - code
        self._ended.set()
        on_exit()


def _has_terminal() -> bool:
    with suppress(OSError), open("/dev/tty") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
