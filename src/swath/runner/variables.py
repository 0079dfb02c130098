"""The environment variables that a task gets, on the node and in a container."""

from __future__ import annotations

import os
from collections.abc import Mapping

from ..formats.environment import inherited_environment
from ..formats.manifest import Header

_PASSED = r"(SWATH|SLURM|PBS|SGE|LSB|_CONDOR|BATCH)_\w+|JOB_ID|NSLOTS|(CUDA|ROCR)_VISIBLE_DEVICES"


def task_environment(header: Header, slot: int) -> dict[bytes, bytes]:
    environment = inherited_environment()
    devices = environment.get("CUDA_VISIBLE_DEVICES", "").split(",")
    if header.pack > 1 and header.gpus and len(devices) == header.gpus * header.pack:
        own = devices[slot * header.gpus : (slot + 1) * header.gpus]
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(own)
    environment.update(
        header.env,
        PWD=header.folder,
        SWATH_CPUS=str(header.cpus),
        SWATH_MEMORY_MB=str(header.memory_mb or 0),
        SWATH_GPUS=str(header.gpus),
    )
    return {os.fsencode(name): os.fsencode(value) for name, value in environment.items() if name}


def container_exports(header: Header, environment: Mapping[bytes, bytes]) -> str:
    """Return bash that sets those of these variables that a container gets."""
    import re
    from shlex import quote

    variables = ((os.fsdecode(name), os.fsdecode(value)) for name, value in environment.items())
    return "\n".join(
        f"export {name}={quote(value)}"
        for name, value in variables
        if re.fullmatch(_PASSED, name, re.A) or name in header.env
    )
