"""This module runs the jobs that Snakemake hands to its plugin, with a driver on a thread."""

import os
import pickle
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from shlex import join
from typing import Any

from swath.api.bridging import open_bridge
from swath.api.config_files import load_configuration
from swath.api.on_end import running_on_end
from swath.api.session import Work, open_driver
from swath.bridges import snakemake_worker
from swath.bridges.snakemake_resources import request_of_job
from swath.bridges.source import Job, JobSource
from swath.driver.loop import Driver
from swath.formats.log import Stream
from swath.formats.spec import Spec
from swath.model.errors import SwathError, say
from swath.model.faults import explaining_faults
from swath.model.resources import Resources
from swath.model.settings import parse_layer
from swath.model.tasks import DriverLink, Outcome, ProcessInfo
from swath.report.ending import describe_ending
from swath.report.text import task_name, what_happened

_LINES_SHOWN = 40
_BYTES_SHOWN = 8000
_ITS_LAST_WORDS = "\nShutting down, this might"  # Snakemake's, which say nothing of the job

OnEnd = Callable[[str | None], None]  # takes why a job failed, or None


class SnakemakeRun:
    """This is the run behind one call of Snakemake. It starts with the first job."""

    def __init__(
        self, on: str | None, profile: str | None, on_error: Callable[[str], None]
    ) -> None:
        """`on_error` hears from the driver's thread why the run cannot go on."""
        layer = parse_layer({"on": on} if on else {}, "--swath-on")
        self._configuration = load_configuration(layer, "--swath-on", profile)
        program = pickle.dumps(snakemake_worker.Program())
        self._site, self._requests = open_bridge(self._configuration, program)
        self._on_error = on_error
        self._source = JobSource(self)
        self._counts = Counter[str]()
        self._driver: Future[Driver] | None = None
        self._over = threading.Event()
        self._is_closed = False
        self._asks_for_disk = True

    def add(
        self,
        rule: str,
        label: str,
        command: str,
        threads: int,
        resources: Mapping[str, Any],
        on_end: OnEnd,
    ) -> str:
        """Queue a job and return its task's name. Raise `SwathError` for a refused request."""
        request = request_of_job(threads, resources, self._site.settings.on == "slurm")
        place = self._requests.process(rule), self._counts[rule], self._resources(rule, request)
        name, run = task_name(rule, place[1]), self._start().summary.run
        see = join(
            ["swath", "logs", *self._configuration.flags_to_find_runs(), run, "--task", name]
        )
        spec = Spec(os.fsencode(label), os.fsencode(command))
        self._counts[rule] += 1
        self._source.add(_Job(place, spec, on_end, see))
        return name

    def close(self) -> None:
        """End the run. Jobs that Snakemake has not waited for are cancelled."""
        if self._driver and not self._driver.exception() and not self._is_closed:
            self._is_closed = True
            if self._source.is_busy:
                self._driver.result().interrupt()
            self._source.wake()
            self._over.wait()

    def more_can_come(self) -> bool:
        return not self._is_closed

    def is_done(self) -> bool:
        return self._is_closed and not self._source.is_busy

    def _resources(self, rule: str, request: dict[str, object]) -> tuple[Resources, ...]:
        """Snakemake gives each job some disk, and many sites count none and would refuse that."""
        without = {name: value for name, value in request.items() if name != "disk"}
        try:
            return self._requests.resources(rule, request if self._asks_for_disk else without)
        except SwathError:
            resources = self._requests.resources(rule, without)
            self._asks_for_disk = False
            say(f"the scheduler refuses {request['disk']} of disk, so no job will ask for any.")
            return resources

    @explaining_faults()
    def _start(self) -> Driver:
        if not self._driver:
            self._driver = Future()
            threading.Thread(target=self._drive, args=[self._driver], daemon=True).start()
        return self._driver.result()

    def _drive(self, begun: Future[Driver]) -> None:
        work, where = Work("snakemake", "snakemake", b"snakemake"), self._configuration
        try:
            with (
                open_driver(self._site, self._source, work) as driver,
                running_on_end(self._site.settings.on_end, driver.summary),
            ):
                begun.set_result(driver)
                summary = driver.run()
            say(describe_ending(summary, where.flags_to_find_runs()).partition("\n")[0])
            if not self._is_closed:
                self._on_error(f"run {summary.run} was {summary.ending}.")
        except Exception as error:
            if begun.done():
                self._on_error(str(error))
            else:
                begun.set_exception(error)
        finally:
            self._over.set()


class _Job(Job):
    __slots__ = ("_on_end", "_place", "_see", "_spec")

    def __init__(
        self,
        place: tuple[ProcessInfo, int, tuple[Resources, ...]],
        spec: Spec,
        on_end: OnEnd,
        see: str,
    ) -> None:
        self._place, self._spec, self._on_end, self._see = place, spec, on_end, see

    def place(self) -> tuple[ProcessInfo, int, tuple[Resources, ...]]:
        return self._place

    def spec(self) -> Spec:
        return self._spec

    def ended(self, outcome: Outcome, link: DriverLink) -> None:
        if not (result := outcome.result).cause:
            self._on_end(None)
            return
        end = b""
        for piece in link.read(result.output, Stream.STDERR):
            end = (end + piece)[-_BYTES_SHOWN:]
        lines = end.decode(errors="backslashreplace").partition(_ITS_LAST_WORDS)[0].splitlines()
        shown = "".join(f"    | {line}\n" for line in lines[-_LINES_SHOWN:] if line)
        self._on_end(f"The job {what_happened(result)}.\n{shown}    Its whole log: {self._see}\n")
