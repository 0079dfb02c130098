"""This module builds AWS Batch's requests: a job definition for each image, and a job per array."""

import json
import math
import re
from collections.abc import Mapping
from hashlib import blake2b
from typing import Any, NamedTuple

from swath.backends import cloud
from swath.backends.base import BackendOptions
from swath.model.errors import SchedulerError
from swath.model.jobs import ArrayJob, Caps, Until
from swath.model.resources import Resources
from swath.model.units import MIB

# Batch substitutes its Ref::name in a command, but leaves the value of a variable alone.
SCRIPT = "SWATH_SCRIPT"
_COMMAND = ["bash", "-c", f'swath_script=${SCRIPT}; unset {SCRIPT}; eval "$swath_script"']
# ECS fails a job whose overrides pass 8,192 characters. Batch adds variables of its own to ours.
_MOST_OVERRIDES = 7600
_MOST_PRIORITY = 9999
_MOST_DEPENDENCIES = 20
SPOT_LOSS = ("Host EC2", "Your Spot Task was interrupted")  # how its reason starts
_AGAIN_IF_LOST = {
    "attempts": 1 + cloud.MOST_LOSSES,
    "evaluateOnExit": [
        *({"onStatusReason": f"{start}*", "action": "RETRY"} for start in SPOT_LOSS),
        {"onReason": "*", "action": "EXIT"},  # what matches no rule would be retried
    ],
}
_LEAST_MEMORY_MIB = 4
_GIB = 1 << 30
_FARGATE_MEMORY_GIB = {
    1: range(2, 9),
    2: range(4, 17),
    4: range(8, 31),
    8: range(16, 61, 4),
    16: range(32, 121, 8),
    32: (60, 120, 244),
}
_FARGATE_DISK_GIB = range(20, 201)  # the least is what every job has
FARGATE_CAPS = Caps(cpus=32, memory=244 * _GIB, set_by=dict.fromkeys(("cpus", "memory"), "Fargate"))
_CONTAINER = "swath"
# What `ecsProperties` keep with the task rather than its container, by the name in the latter.
_OF_THE_TASK = {
    "jobRoleArn": "taskRoleArn",
    **{name: name for name in ("executionRoleArn", "volumes", "runtimePlatform")},
}


class AwsOptions(BackendOptions, frozen=True, kw_only=True):
    """These are the settings under [backend.aws]."""

    region: str | None = None
    job_role: str | None = None  # what tasks act as; on EC2 the default is the instance's role
    execution_role: str | None = None  # what Fargate pulls the image as
    container_properties: Mapping[str, Any] = {}  # more of them, for the job definition


class JobQueue(NamedTuple):
    """A job queue of AWS Batch has these traits, which decide what a job may ask for."""

    name: str
    enabled: bool
    fair_share: bool
    fargate: bool
    managed: bool  # it runs on ECS Managed Instances


def check(wants: Resources, queue: JobQueue, options: AwsOptions) -> None:
    if not 0 <= (wants.priority or 0) <= _MOST_PRIORITY:
        raise SchedulerError(f"on AWS Batch, priority goes from 0 to {_MOST_PRIORITY}.")
    if wants.gpus and wants.gpus.model:
        raise SchedulerError(
            f"AWS Batch cannot ask for the GPU model {wants.gpus.model}. Give only the number, "
            "and a queue whose instances have that model."
        )
    if not queue.fargate:
        return
    about = f"the queue {queue.name!r} runs on Fargate, which"
    if not (options.execution_role and options.job_role):
        raise SchedulerError(f"{about} needs execution_role and job_role under [backend.aws].")
    if wants.gpus:
        raise SchedulerError(f"{about} has no GPUs. Choose another queue.")
    if _gib(wants.disk or 0) > _FARGATE_DISK_GIB[-1]:
        raise SchedulerError(f"{about} gives at most {_FARGATE_DISK_GIB[-1]} GB of disk.")
    _fargate_size(wants)


def definition(job: ArrayJob, queue: JobQueue, options: AwsOptions) -> dict[str, Any]:
    """Build a job definition, with only what a job cannot override. Its content gives its name."""
    disk = _gib(job.resources.disk or 0)
    properties = cloud.given(
        image=_image(job),
        command=_COMMAND,
        jobRoleArn=options.job_role,
        executionRoleArn=options.execution_role,
        resourceRequirements=_requirements(Resources(), queue),
        linuxParameters={"initProcessEnabled": True},  # to reap what tasks leave behind
        ephemeralStorage=queue.fargate and disk > _FARGATE_DISK_GIB[0] and {"sizeInGiB": disk},
    )
    container = cloud.merged(properties, options.container_properties)
    content: dict[str, Any] = {"type": "container"}
    if queue.managed:
        content["platformCapabilities"] = ["MANAGED_INSTANCES"]
        content["ecsProperties"] = _for_ecs(container)
    else:
        content["platformCapabilities"] = ["FARGATE" if queue.fargate else "EC2"]
        content["containerProperties"] = container
    digest = blake2b(json.dumps(content, sort_keys=True, default=str).encode(), digest_size=10)
    name = _plain(properties["image"].rpartition("/")[2])
    return {"jobDefinitionName": f"swath-{name}-{digest.hexdigest()}", **content}


def submission(job: ArrayJob, queue: JobQueue, script: str) -> dict[str, Any]:
    """Build the request for SubmitJob, all but its `jobDefinition`."""
    wants = job.resources
    overrides = {
        "environment": [{"name": SCRIPT, "value": script}],
        "resourceRequirements": _requirements(wants, queue),
    }
    if (excess := len(json.dumps(overrides)) - _MOST_OVERRIDES) > 0:
        raise SchedulerError(
            f"the job script is {excess} characters too long for AWS Batch. "
            "Move `setup` into a file in the image."
        )
    seconds = wants.time and math.ceil(wants.time) + cloud.START_SECONDS
    request = cloud.given(
        jobName=name_prefix(job.tag) + _plain(job.name),
        jobQueue=queue.name,
        arrayProperties=job.size > 1 and {"size": job.size},
        containerOverrides=not queue.managed and overrides,
        ecsPropertiesOverride=queue.managed and _for_ecs(overrides),
        timeout=seconds and {"attemptDurationSeconds": seconds},
        dependsOn=_dependencies(job),
        retryStrategy=job.detached and _AGAIN_IF_LOST,
    )
    if queue.fair_share:
        request["shareIdentifier"] = wants.account or "default"
        request["schedulingPriorityOverride"] = wants.priority or 0
    return request


def name_prefix(tag: str) -> str:
    """Return the start of a job's name, by which Batch finds it. No tag has an underscore."""
    return f"{tag}_"


def _for_ecs(container: Mapping[str, Any]) -> dict[str, Any]:
    """Turn a container's properties or overrides into those of an ECS task that has only it."""
    task = {_OF_THE_TASK[name]: value for name, value in container.items() if name in _OF_THE_TASK}
    own = {name: value for name, value in container.items() if name not in _OF_THE_TASK}
    return {"taskProperties": [{**task, "containers": [{"name": _CONTAINER, **own}]}]}


def _dependencies(job: ArrayJob) -> list[dict[str, str]]:
    """Build `dependsOn`, which can only wait for success.

    That does for a partner too: it fails only if all its tasks do, and then none could follow.
    """
    if any(dependency.until is Until.END for dependency in job.after):
        raise SchedulerError(
            "AWS Batch cannot have a job wait for one that may fail. So leave out max_running, "
            "give a run with after_each the same group and array as the run before it, and submit "
            "a run with after_any once swath wait has returned."
        )
    if len(job.after) > _MOST_DEPENDENCIES:
        raise SchedulerError(
            f"on AWS Batch a job waits for at most {_MOST_DEPENDENCIES} others, and this one would "
            f"wait for {len(job.after)}. Put one small run in between, or use larger arrays."
        )
    return [
        cloud.given(jobId=each.job, type=each.until is Until.PARTNER and job.size > 1 and "N_TO_N")
        for each in job.after
    ]


def _image(job: ArrayJob) -> str:
    if not job.container:
        raise SchedulerError(
            "AWS Batch runs every task in an image. Name one with --container. "
            "It must hold bash, and Python 3.9 or later with obstore."
        )
    if job.container_options:
        raise SchedulerError(
            "AWS Batch takes no container_options. Give volumes, privileges and the like as "
            "container_properties under [backend.aws]."
        )
    if not (image := cloud.registry_image(job.container)):
        raise SchedulerError(
            f"AWS Batch takes images only from a registry, so it cannot run {job.container}."
        )
    return image


def _requirements(wants: Resources, queue: JobQueue) -> list[dict[str, str]]:
    cpus = wants.cpus or 1
    mib = max(_LEAST_MEMORY_MIB, math.ceil((wants.memory or cloud.DEFAULT_MEMORY) / MIB))
    if queue.fargate:
        cpus, mib = _fargate_size(wants)
    amounts = cloud.given(VCPU=cpus, MEMORY=mib, GPU=wants.gpus and wants.gpus.count)
    return [{"type": name, "value": str(amount)} for name, amount in amounts.items()]


def _fargate_size(wants: Resources) -> tuple[int, int]:
    """Return the smallest pair of cores and MiB that Fargate offers and that is enough."""
    for cpus, sizes in _FARGATE_MEMORY_GIB.items():
        for gib in sizes:
            if cpus >= (wants.cpus or 1) and gib * _GIB >= (wants.memory or 0):
                return cpus, gib * _GIB // MIB
    raise SchedulerError(f"Fargate gives at most {cpus} cpus and {gib} GB. Choose a queue on EC2.")


def _gib(size: int) -> int:
    return math.ceil(size / _GIB)


def _plain(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "_", text)[:80]
