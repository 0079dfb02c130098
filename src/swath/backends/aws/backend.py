"""This module follows jobs on AWS Batch, and says why their elements ended."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from swath.backends import cloud
from swath.backends.aws import requests
from swath.backends.aws.requests import AwsOptions, JobQueue
from swath.backends.base import Backend, States, timeout_seconds
from swath.backends.cloud import FAILED, RUNNING, SUCCEEDED, ArrayStatus
from swath.formats.causes import Cause
from swath.model.errors import SchedulerError, SchedulerUnclear, did_you_mean
from swath.model.jobs import ArrayJob, Caps, ElementState, Fate, Limits, Phase, QueueTimes
from swath.model.resources import Resources
from swath.transport.shell import Transport

if TYPE_CHECKING:
    from swath.backends.aws.client import AwsClient

Job = Mapping[str, Any]  # as Batch describes or lists it

_ARRAY_SIZE = 10_000
_IDS_PER_CALL = 100
_ROWS_PER_PAGE = 1000
_STUCK = ("MISCONFIGURATION:", "CAPACITY:")
_NO_CONTAINER = ("Cannot", "ResourceInitializationError")
_QUEUE_TYPES = ("ECS", "ECS_FARGATE", "ECS_MANAGED_INSTANCES")  # not EKS or SageMaker
_LOG_GROUP = "/aws/batch/job"


@contextmanager
def _needing_fields() -> Iterator[None]:
    """Take a missing field for an unclear answer, since boto3 leaves out what it cannot read."""
    try:
        yield
    except KeyError as error:
        raise SchedulerUnclear(f"the answer of AWS Batch lacks {error}") from None


class AwsBatch(Backend[AwsOptions]):
    """The AWS Batch backend submits an array job, or a plain job for an array of one element.

    Batch calls the array job the parent, and its elements the children.
    """

    options_type = AwsOptions
    index_in_script = "${AWS_BATCH_JOB_ARRAY_INDEX:-0}"
    job_in_script = "$AWS_BATCH_JOB_ID"
    runs_the_container = True
    bucket_scheme = "s3"

    _queues: dict[str, JobQueue]

    def __init__(self, options: AwsOptions, transport: Transport) -> None:
        super().__init__(options, transport)
        self._definitions: dict[str, str] = {}  # each one's ARN, which pins a revision, by name
        self._arrays: dict[str, ArrayStatus] = {}
        self._has_managed = False

    @_needing_fields()
    def limits(self) -> Limits:
        self._queues = self._list_queues()
        if not self._queues:
            raise SchedulerError(
                "AWS Batch has no job queue for EC2, Fargate or ECS Managed Instances in "
                f"{self._client.region}. Create one, or set another region under [backend.aws]."
            )
        self._has_managed = any(queue.managed for queue in self._queues.values())
        fair_share = any(queue.fair_share for queue in self._queues.values())
        fargate = any(queue.fargate for queue in self._queues.values())
        has = {"account": fair_share, "priority": fair_share, "disk": fargate}
        self.unsupported = frozenset(["cluster_options", *(n for n in has if not has[n])])
        queues: dict[str | None, QueueTimes] = dict.fromkeys(self._queues, QueueTimes())
        return Limits(_ARRAY_SIZE, queues=queues, chains=True, lags=True)

    def check(self, resources: Resources) -> None:
        requests.check(resources, self._queue(resources), self.options)

    def caps(self, resources: Resources) -> Caps | None:
        return requests.FARGATE_CAPS if self._queue(resources).fargate else None

    def describe(self, job: ArrayJob) -> str:
        queue = self._queue(job.resources)
        definition = requests.definition(job, queue, self.options)
        requests.submission(job, queue, cloud.script_of(job))  # which may be too long
        request = requests.submission(job, queue, "(the job script)")
        request["jobDefinition"] = definition["jobDefinitionName"]
        show = partial(json.dumps, indent=2, default=str)
        return (
            f"RegisterJobDefinition, unless it exists: {show(definition)}\n"
            f"SubmitJob in {self._client.region}: {show(request)}"
        )

    @_needing_fields()
    def submit(self, job: ArrayJob) -> str:
        queue = self._queue(job.resources)
        request = requests.submission(job, queue, cloud.script_of(job))
        definition = self._register(requests.definition(job, queue, self.options))
        return str(self._client.call("submit_job", jobDefinition=definition, **request)["jobId"])

    @_needing_fields()
    def find(self, tag: str) -> str | None:
        named = [{"name": "JOB_NAME", "values": [requests.name_prefix(tag) + "*"]}]
        for queue in self._queues:
            if jobs := self._list_jobs(jobQueue=queue, filters=named):
                return str(jobs[0]["jobId"])
        return None

    @_needing_fields()
    def states(self, jobs: Sequence[str]) -> States:
        parents = self._describe(jobs)
        self._arrays = {job: self._count(parent) for job, parent in parents.items()}
        # It may be only the children that say why they wait.
        waiting = {
            job: f"{job}:{live[-1]}"
            for job, parent in parents.items()
            if _counts(parent).get("RUNNABLE") and (live := self._arrays[job].live())
        }
        children = self._describe(list(waiting.values()))
        states: States = {job: {} for job in jobs}
        for job, array in self._arrays.items():
            child = children.get(waiting.get(job, ""), {})
            states[job] = array.states(_waiting(parents[job], child))
        return states

    @_needing_fields()
    def cancel(self, job: str, elements: Sequence[int] | None = None) -> None:
        targets = [job]
        if elements is not None:
            if job not in self._arrays and (parent := self._describe([job]).get(job)):
                self._arrays[job] = self._count(parent)
            live = set(self._arrays[job].live() if job in self._arrays else ())
            if not live or not live.issubset(elements):
                targets = [f"{job}:{index}" for index in sorted(live.intersection(elements))]
        for target in targets:
            # CancelJob would leave running jobs alone, and still report success.
            self._client.call("terminate_job", jobId=target, reason="Cancelled by swath")

    @_needing_fields()
    def look_up(self, job: str) -> tuple[str, Fate]:
        found = self._describe([job]).get(job)
        return job, cloud.FATES.get(found["status"], Fate.LIVE) if found else Fate.UNKNOWN

    @cached_property
    def _client(self) -> "AwsClient":
        with cloud.needing_extra("aws"):
            from swath.backends.aws.client import AwsClient
        return AwsClient(self.options.region, timeout_seconds(self.options))

    def _list_queues(self) -> dict[str, JobQueue]:
        environments = self._client.rows("describe_compute_environments", "computeEnvironments")
        on_fargate = {
            environment["computeEnvironmentArn"]
            for environment in environments
            if environment.get("computeResources", {}).get("type", "").startswith("FARGATE")
        }
        return {
            row["jobQueueName"]: JobQueue(
                row["jobQueueName"],
                enabled=row["state"] == "ENABLED",
                fair_share=bool(row.get("schedulingPolicyArn")),
                fargate=any(
                    order["computeEnvironment"] in on_fargate
                    for order in row.get("computeEnvironmentOrder", [])
                ),
                managed=row.get("jobQueueType") == "ECS_MANAGED_INSTANCES",
            )
            for row in self._client.rows("describe_job_queues", "jobQueues")
            if row.get("jobQueueType", "ECS") in _QUEUE_TYPES
        }

    def _queue(self, wants: Resources) -> JobQueue:
        enabled = [queue.name for queue in self._queues.values() if queue.enabled]
        if not wants.queue and len(enabled) != 1:
            raise SchedulerError(
                "AWS Batch has no default queue. Name one with --queue. "
                + did_you_mean("", enabled)
            )
        name = (wants.queue or enabled[0]).rpartition(":job-queue/")[2]
        if name not in enabled:
            problem = "is disabled" if name in self._queues else "does not exist"
            raise SchedulerError(
                f"the AWS Batch queue {name!r} {problem} in {self._client.region}. "
                + did_you_mean(name, enabled)
            )
        return self._queues[name]

    def _register(self, definition: Mapping[str, Any]) -> str:
        name = definition["jobDefinitionName"]
        if name not in self._definitions:
            active = {"jobDefinitionName": name, "status": "ACTIVE"}
            known = self._client.rows("describe_job_definitions", "jobDefinitions", **active)
            found = (known or [self._client.call("register_job_definition", **definition)])[0]
            self._definitions[name] = found["jobDefinitionArn"]
        return self._definitions[name]

    def _describe(self, ids: Sequence[str]) -> dict[str, Job]:
        batches = (ids[n : n + _IDS_PER_CALL] for n in range(0, len(ids), _IDS_PER_CALL))
        replies = (self._client.call("describe_jobs", jobs=list(batch)) for batch in batches)
        return {job["jobId"]: job for reply in replies for job in reply["jobs"]}

    def _list_jobs(self, **which: Any) -> list[Job]:
        return self._client.rows("list_jobs", "jobSummaryList", **which)

    def _count(self, parent: Job) -> ArrayStatus:
        """Bring an array's status up to date from its parent's counts."""
        job, status = parent["jobId"], parent["status"]
        size = parent.get("arrayProperties", {}).get("size", 1)
        array = self._arrays.get(job) or ArrayStatus(size)
        if status == SUCCEEDED:
            array.end_the_rest(cloud.DONE)
        elif size == 1:
            array.update({status: 1}, lambda _: self._states_of({0: parent}, {}))
        elif status != FAILED:
            array.update(_counts(parent), partial(self._children, job, array))
        elif array.live():
            # Children that are being terminated can outlast their parent.
            stopping = self._children(job, array, RUNNING)
            array.update(None, partial(self._children, job, array))
            if not stopping:
                array.end_the_rest(self._death(parent, {}))
        return array

    def _children(self, job: str, array: ArrayStatus, status: str) -> dict[int, ElementState]:
        rows = self._list_jobs(arrayJobId=job, jobStatus=status, maxResults=_ROWS_PER_PAGE)
        jobs = {row["arrayProperties"]["index"]: row for row in rows if row["status"] == status}
        return self._states_of(jobs, array.ended)

    def _states_of(
        self, jobs: Mapping[int, Job], known: Mapping[int, ElementState]
    ) -> dict[int, ElementState]:
        # Only a job's full description has the containers of its `ecsProperties`.
        new = (job for index, job in jobs.items() if index not in known and job["status"] == FAILED)
        bare = [job["jobId"] for job in new if self._has_managed and not _container(job)]
        full = self._describe(bare)
        jobs = {index: full.get(job["jobId"], job) for index, job in jobs.items()}
        by_exit_code: dict[int, ElementState] = {}
        plain = {RUNNING: cloud.STARTED, SUCCEEDED: cloud.DONE}
        return {
            index: known.get(index) or plain.get(job["status"]) or self._death(job, by_exit_code)
            for index, job in jobs.items()
        }

    def _death(self, job: Job, by_exit_code: dict[int, ElementState]) -> ElementState:
        """Return why a job failed. Jobs with the same exit code share one look at the logs."""
        container = _container(job)
        reason, detail = job.get("statusReason", FAILED), container.get("reason", "")
        if reason.startswith(requests.SPOT_LOSS):
            return ElementState(Phase.ENDED, reason, Cause.LOST)
        if detail.startswith("OutOfMemoryError"):
            return ElementState(Phase.ENDED, detail, Cause.MEMORY)
        if "exceeded timeout" in reason:
            return ElementState(Phase.ENDED, reason, Cause.TIME)
        if reason.startswith(_STUCK):  # the queue's own time limit for jobs that wait
            return ElementState(Phase.ENDED, reason, Cause.START)
        for words in (detail, reason):
            if words.startswith(_NO_CONTAINER):
                return cloud.could_not_start(words)
        if not (reason.startswith("Essential container") and (code := container.get("exitCode"))):
            return ElementState(Phase.ENDED, reason)
        if code not in by_exit_code:
            by_exit_code[code] = cloud.exited(code, self._output(job["jobId"]))
        return by_exit_code[code]

    def _output(self, job: str) -> str:
        container = _container(self._describe([job]).get(job, {}))
        if not (stream := container.get("logStreamName")):
            return ""
        options = container.get("logConfiguration", {}).get("options", {})
        group = options.get("awslogs-group", _LOG_GROUP)
        lines = self._client.last_lines(group, stream, cloud.LINES_OF_OUTPUT)
        return "\n".join(lines) or f"Its output is in CloudWatch: {group}, stream {stream}"


def _container(job: Job) -> Mapping[str, Any]:
    tasks = job.get("ecsProperties", {}).get("taskProperties", [])
    containers = (container for task in tasks for container in task.get("containers", []))
    found: Mapping[str, Any] = next(containers, job.get("container", {}))
    return found


def _counts(parent: Job) -> Mapping[str, int]:
    counts: Mapping[str, int] = parent.get("arrayProperties", {}).get("statusSummary", {})
    return counts


def _waiting(parent: Job, child: Job) -> ElementState:
    for job in (parent, child):
        if (reason := job.get("statusReason", "")).startswith(_STUCK):
            return ElementState(Phase.PENDING, reason, notable=True)
    return ElementState(Phase.PENDING, "waiting")
