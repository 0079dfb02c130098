"""This module builds Google Batch's request, in the API's JSON: a job with a task per element."""

import math
import re
from collections.abc import Mapping
from typing import Any

import msgspec

from swath.backends import cloud
from swath.backends.base import BackendOptions
from swath.model.errors import SchedulerError, did_you_mean
from swath.model.jobs import ArrayJob, Caps
from swath.model.resources import Resources
from swath.model.units import MIB

RUN_LABEL = "swath-run"
LOSSES = {  # by the exit code that Batch gives the task
    50001: "its Spot VM was preempted",
    50002: "its VM stopped reporting",
    50003: "its VM was rebooted",
    50004: "it stopped responding",
    50006: "its VM was recreated",
}
_AGAIN_IF_LOST = {
    "maxRetryCount": cloud.MOST_LOSSES,
    "lifecyclePolicies": [{"action": "RETRY_TASK", "actionCondition": {"exitCodes": [*LOSSES]}}],
}
MOST_SECONDS = 14 * 86400
_MOST_AT_ONCE = 5000
_MOST_PRIORITY = 99
_LONGEST_LABEL = 63
# Batch's Debian has Python but not the bucket's client. Elements that share a VM take turns here.
_PREPARE_THE_VM = """\
#!/bin/bash
exec 9<"$(command -v python3)" && flock 9
python3 -c 'import obstore' 2>/dev/null && exit
python3 -m pip --version >/dev/null 2>&1 ||
  { apt-get -qq update && apt-get -qq -o DPkg::Lock::Timeout=300 install python3-pip; }
PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --quiet obstore
"""
_PREPARE_SECONDS = 600  # also for pulling an image
# The GPUs that come with a machine of a G series, by its name, where there is more than one.
_SEVERAL_GPUS = {
    **{f"g2-standard-{12 * count}": count for count in (2, 4, 8)},
    **{f"g4-standard-{48 * count}": count for count in (2, 4, 8)},
}


class Machines(msgspec.Struct, frozen=True):
    """These are the settings that `cluster_options` may overrule for one process."""

    machine_type: str | None
    spot: bool


class GoogleOptions(BackendOptions, frozen=True, kw_only=True):
    """These are the settings under [backend.google]."""

    project: str | None = None
    region: str | None = None
    machine_type: str | None = None  # otherwise Batch picks one that fits
    spot: bool = False
    boot_image: str | None = None
    service_account: str | None = None  # what tasks act as
    allocation_policy: Mapping[str, Any] = {}  # more of it, such as a network


def check(wants: Resources, options: GoogleOptions) -> None:
    if not 0 <= (wants.priority or 0) <= _MOST_PRIORITY:
        raise SchedulerError(f"on Google Batch, priority goes from 0 to {_MOST_PRIORITY}.")
    if (wants.time or 0) > MOST_SECONDS:
        raise SchedulerError("Google Batch ends a job after 14 days. Ask for less time.")
    machines = _machines(wants, options)
    if wants.whole_node and not machines.machine_type:
        raise SchedulerError(
            'with pack = "node", Google Batch would pick a machine that fits only one task. '
            "Set machine_type under [backend.google]."
        )
    if not wants.gpus or wants.gpus.model:
        return
    name, count = machines.machine_type, wants.gpus.count
    included = _gpus_of(name or "")
    if included == 0:
        raise SchedulerError(
            f"Google Batch needs the GPUs' model, as in nvidia-tesla-t4:{count}, or a machine_type "
            "that comes with GPUs" + (f", which {name} does not." if name else ".")
        )
    if included and included < count:
        raise SchedulerError(
            f"gpus = {count} is over the {included} that the machine_type {name} comes with. "
            "Choose a larger one."
        )


def _gpus_of(machine_type: str) -> int | None:
    """Return how many GPUs come with a machine type, or None for an unknown one that has some.

    Only the A and G series have any.
    """
    if not re.match(r"[ag]\d", machine_type):
        return 0
    if named := re.search(r"-(\d+)g(-|$)", machine_type):  # as in a2-highgpu-4g
        return int(named[1])
    is_known = machine_type.startswith(("g2-standard-", "g4-standard-"))
    return _SEVERAL_GPUS.get(machine_type, 1) if is_known else None


def caps(wants: Resources, options: GoogleOptions) -> Caps:
    name = _machines(wants, options).machine_type or ""
    set_by = {"time": "Google Batch", "gpus": f"the machine_type {name}"}
    return Caps(time=MOST_SECONDS, gpus=_gpus_of(name) or None, set_by=set_by)


def run_of(tag: str) -> str:
    """Return the part of a tag that all the tags of its run share."""
    return tag.rpartition("-")[0]


def job_request(job: ArrayJob, options: GoogleOptions) -> dict[str, Any]:
    if job.after:
        raise SchedulerError(
            "Google Batch has no dependencies between jobs, so it cannot express after or "
            "after_each. Use `swath wait` in between, or a workflow."
        )
    wants = job.resources
    name = re.sub(r"[^a-z0-9_-]+", "_", job.name.lower())[:_LONGEST_LABEL]
    seconds = wants.time and math.ceil(wants.time) + cloud.START_SECONDS + _PREPARE_SECONDS
    task = cloud.given(
        runnables=_runnables(job, options),
        computeResource=cloud.given(
            cpuMilli=1000 * (wants.cpus or 1),
            memoryMib=math.ceil((wants.memory or cloud.DEFAULT_MEMORY) / MIB),
            bootDiskMib=math.ceil((wants.disk or 0) / MIB),
        ),
        maxRunDuration=seconds and f"{seconds}s",
    )
    group = cloud.given(
        taskSpec=task | (_AGAIN_IF_LOST if job.detached else {}),
        taskCount=job.size,
        parallelism=job.throttle and min(job.throttle, job.size, _MOST_AT_ONCE),
        # Batch does not share a VM's GPUs out.
        taskCountPerNode=(wants.gpus or wants.whole_node) and 1,
    )
    return cloud.given(
        labels={RUN_LABEL: run_of(job.tag), "swath-name": name},
        priority=wants.priority,
        taskGroups=[group],
        allocationPolicy=cloud.merged(_allocation(wants, options), options.allocation_policy),
        logsPolicy={"destination": "CLOUD_LOGGING"},
    )


def _runnables(job: ArrayJob, options: GoogleOptions) -> list[dict[str, Any]]:
    """List what an element runs. The job script is last, and the steps before it may fail.

    That is because the job script says best what is wrong.
    """
    before: list[dict[str, Any]] = []
    if not options.python:
        before.append({"script": {"text": _PREPARE_THE_VM}})
    if image := cloud.registry_image(job.container):
        # This has Batch provide Docker, and pull the image with the job's own credentials.
        before.append({"container": {"imageUri": image, "entrypoint": "true"}})
    script = {"script": {"text": cloud.script_of(job)}}
    return [*({**step, "ignoreExitStatus": True} for step in before), script]


def _allocation(wants: Resources, options: GoogleOptions) -> dict[str, Any]:
    machines, gpus = _machines(wants, options), wants.gpus
    policy = cloud.given(
        machineType=machines.machine_type,
        provisioningModel="SPOT" if machines.spot else "STANDARD",
        accelerators=gpus and gpus.model and [{"type": gpus.model, "count": gpus.count}],
        bootDisk={"image": options.boot_image or "batch-debian"},
    )
    return cloud.given(
        instances=[cloud.given(policy=policy, installGpuDrivers=bool(gpus))],
        serviceAccount=cloud.given(email=options.service_account),
    )


def _machines(wants: Resources, options: GoogleOptions) -> Machines:
    chosen = {name: getattr(options, name) for name in Machines.__struct_fields__}
    for word in wants.cluster_options:
        name, equals, value = word.partition("=")
        if name not in chosen or not equals:
            raise SchedulerError(
                f"on Google Batch, cluster_options takes NAME=VALUE, and {word!r} is not known. "
                + did_you_mean(name, chosen)
            )
        chosen[name] = value
    try:
        return msgspec.convert(chosen, Machines, strict=False)
    except msgspec.ValidationError:
        raise SchedulerError("in cluster_options, spot is true or false.") from None
