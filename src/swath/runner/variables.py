"""The environment variables that a task gets, on the node and in a container."""

from __future__ import annotations

import os
from collections.abc import Mapping

from ..formats import env_values
from ..formats.environment import inherited_environment
from ..formats.manifest import Header
from .endings import CannotStart

_PASSED = r"(SWATH|SLURM|PBS|SGE|LSB|_CONDOR|BATCH)_\w+|JOB_ID|NSLOTS|(CUDA|ROCR)_VISIBLE_DEVICES"


def task_environment(header: Header, slot: int) -> dict[bytes, bytes]:
    environment = inherited_environment()
    devices = environment.get("CUDA_VISIBLE_DEVICES", "").split(",")
    if header.pack > 1 and header.gpus and len(devices) == header.gpus * header.pack:
        own = devices[slot * header.gpus : (slot + 1) * header.gpus]
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(own)
    ours = {
        "PWD": header.folder,
        "SWATH_CPUS": str(header.cpus),
        "SWATH_MEMORY_MB": str(header.memory_mb or 0),
        "SWATH_GPUS": str(header.gpus),
    }
    given = {name: text for name, text in header.env.items() if env_values.is_literal(name, text)}
    if len(given) < len(header.env) and not header.container:  # or the image's variables count
        given = _filled_in(header.env, {**environment, **ours})
    environment.update(given, **ours)
    return {os.fsencode(name): os.fsencode(value) for name, value in environment.items() if name}


def container_exports(header: Header, environment: Mapping[bytes, bytes]) -> str:
    """Return bash that sets those of these variables that a container gets."""
    import re
    from shlex import quote

    variables = ((os.fsdecode(name), os.fsdecode(value)) for name, value in environment.items())
    passed = {name: value for name, value in variables if re.fullmatch(_PASSED, name, re.A)}
    lines = [f"export {name}={quote(value)}" for name, value in passed.items()]
    given = {
        name: value
        for name, value in header.env.items()
        if not (name.startswith("SWATH_") and name in passed)
    }
    # An engine's trial has no environment, and must not fail for a variable that tasks will have.
    return "\n".join([*lines, env_values.exports(given)]) if environment else ""


def _filled_in(env: Mapping[str, str], environment: Mapping[str, str]) -> dict[str, str]:
    import subprocess

    values = " ".join(f'"${name}"' for name in env)
    script = f"PWD=$1\n{env_values.exports(env)}\nprintf '\\0%s' {values}"
    # With -p, bash reads no start-up file and takes no options from the environment.
    command = ["bash", "-pc", script, "bash", environment["PWD"]]
    done = subprocess.run(command, env=environment, capture_output=True)
    if done.returncode:
        complaint = os.fsdecode(done.stderr).strip()
        raise CannotStart(complaint.rpartition("bash: ")[2].split(": ", 1)[-1])
    return dict(zip(env, map(os.fsdecode, done.stdout.split(b"\0")[1:])))
