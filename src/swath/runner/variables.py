"""Works out a task's variables, and lays its own `env` and `container` over its process's."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping

from ..formats.environment import inherited_environment
from ..formats.manifest import Header
from ..formats.spec import Spec
from .endings import CannotStart


def header_for(task: Spec, header: Header) -> Header:
    """Return the header that the task would have if its process had its `env` and `container`."""
    from ..formats.env_values import merge

    if task.container:  # the image brings its own Python and packages
        own = (p for p in header.python_path if not p.startswith(f"{sys.base_prefix}/"))
        python_path = [path for path in own if "site-packages" not in path]
        header = header._replace(container=task.container, python_path=python_path)
    return header._replace(env=merge(header.env, task.env))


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
    given = _filled_in(header, {**environment, **ours}) if header.env else {}
    environment.update(given, **ours)
    return {os.fsencode(name): os.fsencode(value) for name, value in environment.items() if name}


def _filled_in(header: Header, environment: Mapping[str, str]) -> dict[str, str]:
    """Return the values of `env`. Those that name variables are left to a container, if any."""
    from ..formats import env_values

    env = header.env
    literal = {name: text for name, text in env.items() if env_values.is_literal(name, text)}
    if len(literal) == len(env) or header.container:
        return literal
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
