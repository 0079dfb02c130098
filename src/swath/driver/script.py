"""Turns the plan's decision into a job: its script, and the header of its manifest."""

import math
import os
import re
import sys
from collections.abc import Mapping
from shlex import join, quote
from typing import NamedTuple

from swath.driver.context import Site
from swath.formats.causes import COULD_NOT_START
from swath.formats.manifest import Header, Kind
from swath.model.jobs import ArrayJob
from swath.model.units import MIB
from swath.plan.decisions import Submit
from swath.store.store import RunName

# Bash sets these itself, and refuses an assignment to most of them.
_BASH_VARIABLES = r"_|BASH(OPTS|PID|_VERSI\w+)?|E?UID|PPID|SHELLOPTS|SHLVL|(OLD)?PWD|HOSTNAME"


class JobFiles(NamedTuple):
    """What a job reads, by its path in the store."""

    runner: str
    environment: str  # only where the backend has `own_variables`
    manifest: str
    offset: int


def environment_script(environment: Mapping[str, str], own_variables: str) -> bytes:
    """Bash that restores the caller's variables and exported functions, such as `module`."""
    lines = []
    for name, value in environment.items():
        if function := re.fullmatch(r"BASH_FUNC_([\w:.-]+)(%%|\(\))", name):
            lines.append(f"eval {quote(f'{function[1]} {value}')} && export -f {function[1]}")
        elif re.fullmatch(rf"(?!(?:{_BASH_VARIABLES}|{own_variables})\Z)(?!\d)\w+", name, re.A):
            lines.append(f"export {name}={quote(value)}")
    return os.fsencode("\n".join([*lines, "true\n"]))


def make_header(site: Site, run: RunName, salt: int, submit: Submit) -> Header:
    process, wants = submit.process, submit.array.resources
    scratch = None
    if process.in_scratch:
        places = {True: "", False: site.store.volume.locate(f"{run.folder}/scratch")}
        chosen = process.settings.scratch
        scratch = chosen if isinstance(chosen, str) else places[chosen]
    return Header(
        array=submit.array.number,
        salt=salt,
        submitted=site.clock.time(),
        kind=process.kind,
        folder=site.folder,
        scratch=scratch,
        env=dict(process.settings.env),
        cpus=wants.cpus or 1,
        memory_mb=wants.memory and math.ceil(wants.memory / MIB),
        gpus=wants.gpus.count if wants.gpus else 0,
        time_seconds=wants.time,
        pack=submit.array.pack,
        budget=submit.budget,
        pulse_seconds=site.policy.pulse_seconds if site.limits.machine else None,
        python=sys.executable,
        python_path=[os.path.abspath(p) for p in sys.path] if process.kind is Kind.CALL else [],
        program=process.program,
    )


def make_job(site: Site, run: RunName, salt: int, submit: Submit, files: JobFiles) -> ArrayJob:
    process, volume = submit.process, site.store.volume
    return ArrayJob(
        name=run.stem if process.kind is Kind.COMMAND else f"{run.stem}.{process.name}",
        tag=f"swath-{salt:08x}-{submit.array.number}",
        size=len(submit.array.elements),
        resources=submit.request,
        script=_script(site, run, process.settings.setup, files),
        environment=site.environment,
        output_folder=volume.locate(run.logs),
        throttle=submit.array.throttle,
    )


def _script(site: Site, run: RunName, setup: tuple[str, ...], files: JobFiles) -> str:
    """Small, and the same size for any number of tasks: all logic is in the runner."""
    backend, locate = site.backend, site.store.volume.locate
    runner = quote(locate(files.runner))
    arguments = join([locate(""), run.logs, files.manifest, str(files.offset)])
    lines = [
        "#!/bin/bash",
        backend.script_preamble,
        f'swath_job="{backend.job_in_script}" swath_index="{backend.index_in_script}"',
        'swath_fail() { echo "swath: job $swath_job on $HOSTNAME: $1" >&2; '
        f"exit {COULD_NOT_START}; }}",
        f"[ -r {runner} ] || swath_fail 'this node does not see the store'",
    ]
    if backend.own_variables is not None:
        lines.append(f". {quote(locate(files.environment))} || swath_fail 'no environment'")
    if setup:
        lines += [
            f"cd {quote(site.folder)} || swath_fail 'cannot enter the folder'",
            """trap 'swath_fail "setup failed with status $? at: $BASH_COMMAND"' ERR""",
            *(f"eval {quote(command)}" for command in setup),
        ]
    if backend.options.python:
        lines.append(f"swath_python={quote(backend.options.python)}")
    else:
        lines.append(f"swath_python={quote(sys.executable)}")
        lines.append('[ -x "$swath_python" ] || swath_python=python3')
    lines += [
        'command -v "$swath_python" >/dev/null || swath_fail "there is no $swath_python here. '
        f'Set python under [backend.{site.settings.on}], or load one in setup."',
        f'exec "$swath_python" -I -S {runner} "$BASH" {arguments} "$swath_index" "$swath_job"',
    ]
    return "".join(f"{line}\n" for line in lines if line)
