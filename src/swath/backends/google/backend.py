"""This module follows jobs on Google Batch, and says why their elements ended."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

from swath.backends import cloud
from swath.backends.base import Backend, States, timeout_seconds
from swath.backends.cloud import FAILED, RUNNING, SUCCEEDED, ArrayStatus
from swath.backends.google import requests
from swath.backends.google.requests import GoogleOptions
from swath.formats.causes import Cause
from swath.model.errors import SchedulerError, SchedulerUnclear
from swath.model.jobs import ArrayJob, Caps, ElementState, Fate, Limits, Phase, QueueTimes
from swath.model.resources import Resources
from swath.transport.shell import Transport

if TYPE_CHECKING:
    from google.cloud.batch_v1 import Job, StatusEvent, TaskStatus

    from swath.backends.google.client import GoogleClient

_ARRAY_SIZE = 100_000
_QUEUES: dict[str | None, QueueTimes] = {None: QueueTimes(most=requests.MOST_SECONDS)}
_FEW_JOBS = 3  # up to here, asking for each is cheaper than listing a run's
_ENDING = ("CANCELLATION_IN_PROGRESS", "DELETION_IN_PROGRESS")
_ERROR = "CODE_"  # in the text of an event
_SHORTAGES = ("QUOTA_EXCEEDED", "POOL_EXHAUSTED")
_BY_EXIT_CODE = {
    **{code: (words, Cause.LOST) for code, words in requests.LOSSES.items()},
    50005: ("it reached its time limit", Cause.TIME),
    # Batch has codes of its own for its kills, so this SIGKILL is the kernel's.
    137: ("it was killed, as when a VM runs out of memory", Cause.MEMORY),
}


class GoogleBatch(Backend[GoogleOptions]):
    """The Google Batch backend submits an array as a job whose id is the array's tag.

    Batch calls an element a task.
    """

    options_type = GoogleOptions
    index_in_script = "$BATCH_TASK_INDEX"
    job_in_script = "$BATCH_JOB_UID-group0-$BATCH_TASK_INDEX"
    bucket_scheme = "gs"
    unsupported = frozenset({"queue", "account"})

    def __init__(self, options: GoogleOptions, transport: Transport) -> None:
        super().__init__(options, transport)
        self._arrays: dict[str, ArrayStatus] = {}

    def limits(self) -> Limits:
        self._client.ping()
        return Limits(
            _ARRAY_SIZE, queues=_QUEUES, throttles=True, lags=True, gives_whole_nodes=True
        )

    def check(self, resources: Resources) -> None:
        requests.check(resources, self.options)

    def caps(self, resources: Resources) -> Caps:
        return requests.caps(resources, self.options)

    def describe(self, job: ArrayJob) -> str:
        request = requests.job_request(job, self.options)
        request["taskGroups"][0]["taskSpec"]["runnables"][-1]["script"]["text"] = "(the job script)"
        shown = json.dumps(request, indent=2, default=str)
        return f"CreateJob {self._client.parent}/jobs/{job.tag}: {shown}"

    def submit(self, job: ArrayJob) -> str:
        self._client.create(job.tag, requests.job_request(job, self.options))
        return job.tag

    def find(self, tag: str) -> str | None:
        return tag if self._client.job(tag) else None

    def states(self, jobs: Sequence[str]) -> States:
        found = self._fetch(jobs)
        self._arrays = {name: self._count(name, job) for name, job in found.items()}
        return {
            name: self._arrays[name].states(_waiting(found[name])) if name in found else {}
            for name in jobs
        }

    def cancel(self, job: str, elements: Sequence[int] | None = None) -> None:
        """Cancel a job. No call ends one element, so some are ended only if no other is left."""
        if elements is not None and not self._are_all_that_live(elements, job):
            return
        try:
            self._client.cancel(job)
        except SchedulerError:
            found = self._client.job(job)
            if found and _state_of(found) not in (*cloud.FATES, *_ENDING):
                raise

    def look_up(self, job: str) -> tuple[str, Fate]:
        found = self._client.job(job)
        return job, cloud.FATES.get(_state_of(found), Fate.LIVE) if found else Fate.UNKNOWN

    @cached_property
    def _client(self) -> "GoogleClient":
        with cloud.needing_extra("google"):
            from swath.backends.google.client import GoogleClient
        region = self.options.region or os.environ.get("CLOUDSDK_BATCH_LOCATION")
        if not region:
            raise SchedulerError(
                "no Google Cloud region is set. Set region under [backend.google], or "
                "CLOUDSDK_BATCH_LOCATION."
            )
        return GoogleClient(self.options.project, region, timeout_seconds(self.options))

    def _are_all_that_live(self, elements: Sequence[int], name: str) -> bool:
        if name not in self._arrays and (job := self._client.job(name)):
            self._arrays[name] = self._count(name, job)
        live = set(self._arrays[name].live() if name in self._arrays else ())
        return bool(live) and live.issubset(elements)

    def _fetch(self, names: Sequence[str]) -> "dict[str, Job]":
        by_run: defaultdict[str, set[str]] = defaultdict(set)
        for name in names:
            by_run[requests.run_of(name)].add(name)
        found = {}
        for run, wanted in by_run.items():
            if len(wanted) > _FEW_JOBS:
                for listed in self._client.newest_jobs(requests.RUN_LABEL, run):
                    if (name := listed.name.rpartition("/")[2]) in wanted:
                        found[name] = listed
                        wanted.remove(name)
                    if not wanted:
                        break
            # A list may lack a new job, so only this says that one is gone.
            found |= {name: job for name in wanted if (job := self._client.job(name))}
        return found

    def _count(self, name: str, job: "Job") -> ArrayStatus:
        """Bring an array's status up to date from its job's counts."""
        if not job.task_groups:
            raise SchedulerUnclear(f"Google Batch shows the job {name} without its tasks")
        array = self._arrays.get(name) or ArrayStatus(job.task_groups[0].task_count)
        state = _state_of(job)
        list_those = partial(self._tasks, name, job, array)
        if state == SUCCEEDED:
            array.end_the_rest(cloud.DONE)
        elif state in cloud.FATES:
            array.update(None, list_those)
            array.end_the_rest(_unexecuted(job, some_ran=bool(array.ended)))
        elif group := job.status.task_groups.get("group0"):
            array.update(dict(group.counts), list_those)
        return array

    def _tasks(
        self, name: str, job: "Job", array: ArrayStatus, state: str
    ) -> dict[int, ElementState]:
        tasks = self._client.tasks(name, state)
        if state != FAILED:
            return dict.fromkeys(tasks, cloud.STARTED if state == RUNNING else cloud.DONE)
        by_exit_code: dict[int, ElementState] = {}  # so that they share one look at the logs
        states = {}
        for index, status in tasks.items():
            code = _exit_code(status)
            if index not in array.ended and code not in by_exit_code:
                by_exit_code[code] = self._death(job, index, code)
            states[index] = array.ended.get(index) or by_exit_code[code]
        return states

    def _death(self, job: "Job", index: int, code: int) -> ElementState:
        if code in _BY_EXIT_CODE:
            words, cause = _BY_EXIT_CODE[code]
            return ElementState(Phase.ENDED, f"{words} (exit code {code})", cause)
        if not code:
            return _unexecuted(job, some_ran=True)
        query = f'log_id("batch_task_logs") labels.task_id:"{job.uid}-group0-{index}/"'
        output = "\n".join(self._client.last_lines(query, cloud.LINES_OF_OUTPUT))
        return cloud.exited(code, output or f"For its output: gcloud logging read '{query}'")


def _state_of(job: "Job") -> str:
    """Name a job's state. One that is newer than the library comes as a bare number."""
    return getattr(job.status.state, "name", f"state {job.status.state}")


def _exit_code(status: "TaskStatus") -> int:
    codes = (event.task_execution.exit_code for event in _newest_first(status.status_events))
    return next(filter(None, codes), 0)


def _newest_first(events: "Iterable[StatusEvent]") -> "list[StatusEvent]":
    """Sort events, which come in any order."""
    return sorted(events, key=lambda event: str(event.event_time), reverse=True)


def _events(job: "Job") -> list[str]:
    return [event.description for event in _newest_first(job.status.status_events)]


def _waiting(job: "Job") -> ElementState:
    last = "".join(_events(job)[:1])
    if _ERROR in last:
        return ElementState(Phase.PENDING, last, notable=True)
    return ElementState(Phase.PENDING, _state_of(job))


def _unexecuted(job: "Job", some_ran: bool) -> ElementState:
    """Return the state of an element that has no word of its own on why it ended."""
    events = _events(job)
    errors = [text for text in events if _ERROR in text]
    words = (errors or events or [_state_of(job)])[0]
    if some_ran or _state_of(job) != FAILED:
        return ElementState(Phase.ENDED, words)
    lasting = bool(errors) and not any(shortage in words for shortage in _SHORTAGES)
    return ElementState(Phase.ENDED, words, Cause.START, lasting=lasting)
