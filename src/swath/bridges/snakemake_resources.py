"""Reads a Snakemake job's resources, also those that Snakemake's own Slurm plugin knows."""

import shlex
from collections.abc import Mapping
from typing import Any

from swath.bridges.slurm.submission import request_of

_AS_OPTIONS = {
    "slurm_partition": "partition",
    "slurm_account": "account",
    "runtime": "time",
    "mem_mb": "mem",
    "mem_mb_per_cpu": "mem-per-cpu",
    "disk_mb": "tmp",
    "cpus_per_task": "cpus-per-task",
    "gres": "gres",
    "gpu": "gpus",
    "gpus": "gpus",
}
_ONLY_FOR_SLURM = {
    "constraint": "constraint",
    "qos": "qos",
    "clusters": "clusters",
    "cpus_per_gpu": "cpus-per-gpu",
}


def request_of_job(threads: int, resources: Mapping[str, Any], on_slurm: bool) -> dict[str, object]:
    """Return a job's request as settings. They go by way of sbatch's options, as meant."""
    given = {name: str(each) for name, each in resources.items() if each and each != "<TBD>"}
    names = _AS_OPTIONS | _ONLY_FOR_SLURM if on_slurm else _AS_OPTIONS
    options = {"cpus-per-task": str(max(threads, 1))}
    options |= {option: given[name] for name, option in names.items() if name in given}
    if "mem-per-cpu" in options:  # mem_mb has a default, so this is the one that was chosen
        options.pop("mem", None)
    if "gpu_model" in given:
        options["gpus"] = f"{given['gpu_model']}:{options.get('gpus', 1)}"
    request = request_of(options, on_slurm)
    if on_slurm and "slurm_extra" in given:
        words = shlex.split(given["slurm_extra"])
        extra = words[0] if len(words) == 1 else given["slurm_extra"]  # profiles quote it twice
        request["cluster_options"] = f"{request.get('cluster_options', '')} {extra}"
    return request
