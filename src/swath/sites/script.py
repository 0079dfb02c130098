"""This module turns the plan's decision into a job: its script, and the header of its manifest."""

import math
import os
import re
import sys
from collections.abc import Mapping
from enum import Enum
from shlex import quote

from swath.formats.manifest import Header, Kind
from swath.formats.setup import setup_lines
from swath.formats.spec import ContainerChoice
from swath.model.jobs import ArrayJob
from swath.model.units import MIB
from swath.plan.decisions import Submit
from swath.sites.base import JobFiles, ScriptParts, Site
from swath.store.layout import RunName

# Bash sets these itself, and refuses an assignment to most of them.
_BASH_VARIABLES = r"_|BASH(OPTS|PID|_VERSI\w+)?|E?UID|PPID|SHELLOPTS|SHLVL|(OLD)?PWD|HOSTNAME"
_IGNORE_WARNINGS = "trap '' USR1"  # or one during `setup` would kill bash
_SETUP_FAILED = 'swath_fail "setup failed with status $swath_status at: $BASH_COMMAND"'


def environment_script(environment: Mapping[str, str], own_variables: str) -> bytes:
    """Return bash that restores the caller's variables and exported functions, such as `module`."""
    lines = []
    for name, value in environment.items():
        if function := re.fullmatch(r"BASH_FUNC_([\w:.-]+)(%%|\(\))", name):
            lines.append(f"eval {quote(f'{function[1]} {value}')} && export -f {function[1]}")
        elif re.fullmatch(rf"(?!(?:{_BASH_VARIABLES}|{own_variables})\Z)(?!\d)\w+", name, re.A):
            lines.append(f"export {name}={quote(value)}")
    return os.fsencode("\n".join([*lines, "true\n"]))


def make_header(site: Site, run: RunName, salt: int, submit: Submit) -> Header:
    process, wants, settings = submit.process, submit.array.resources, submit.process.settings
    python_path = [os.path.abspath(folder) for folder in sys.path]
    container = None
    if (image := settings.container) and not site.backend.runs_the_container:
        options = list(settings.container_options)
        cache = site.script_volume.locate("images")
        container = ContainerChoice(image, options, settings.container_engine, cache)
        # The image brings its own Python and packages, and only the project comes along.
        installed = tuple(f"{prefix}/" for prefix in (sys.prefix, sys.base_prefix))
        python_path = [
            p for p in python_path if not (p.startswith(installed) or "site-packages" in p)
        ]
    scratch = None
    if process.in_scratch:
        places = {True: "", False: site.shared_scratch(run)}
        chosen = settings.scratch
        scratch = chosen if isinstance(chosen, str) else places[chosen]
    header = Header(
        array=submit.array.number,
        salt=salt,
        submitted=site.clock.time(),
        kind=process.kind,
        folder=site.folder,
        scratch=scratch,
        env=dict(settings.env),
        cpus=wants.cpus or 1,
        memory_mb=wants.memory and math.ceil(wants.memory / MIB),
        gpus=wants.gpus.count if wants.gpus else 0,
        time_seconds=wants.time,
        pack=submit.array.pack,
        budget=submit.budget,
        pulse_seconds=site.policy.pulse_seconds if submit.chain else site.pulse_seconds,
        python=sys.executable,
        python_version=f"{sys.version_info.major}.{sys.version_info.minor}",
        python_path=python_path if process.kind is Kind.CALL else [],
        program=process.program,
        container=container,
        chain=submit.chain,
        fatal_attempt=settings.retries + 1 if settings.on_error == "stop" else None,
        keeps_stdout=_keeps_stdout(settings.output),
        grace_seconds=settings.grace,
        checkpoint=settings.checkpoint,
        whole_node=submit.request.whole_node,
        most_at_once=submit.most_at_once,
        nodes=wants.nodes or 1,
        avoid=tuple(submit.avoid_hosts),
        end_seconds=submit.end_seconds,
    )
    header = site.adapt_header(header)
    if process.kind is Kind.CALL and (modules := site.modules_path(run)):
        header.python_path.append(modules)
    return header


def _keeps_stdout(declared: object) -> bool:
    """Say whether `swath.STDOUT`, the one output that is no text or list, is declared."""
    outputs = declared.values() if isinstance(declared, Mapping) else [declared]
    return any(isinstance(each, Enum) for each in outputs)


def make_job(site: Site, submit: Submit, header: Header, files: JobFiles) -> ArrayJob:
    process = submit.process
    run = files.run
    locate = site.script_volume.locate
    job = ArrayJob(
        name=run.stem if process.kind is Kind.COMMAND else f"{run.stem}.{process.name}",
        tag=f"swath-{header.salt:08x}-{files.array}",
        size=len(submit.array.elements),
        resources=submit.request,
        script=_script(site, submit, site.script_parts(files, header.folder)),
        environment=site.environment,
        output_folder=locate(run.logs),
        throttle=submit.array.throttle,
        script_path=locate(files.script) if site.backend.script_as_file else "",
        detached=submit.chain is not None,
        after=submit.after,
        container=process.settings.container,
        container_options=process.settings.container_options,
        avoid=submit.avoid_nodes,
    )
    return site.adapt_job(job, submit.chain, files)


def _script(site: Site, submit: Submit, parts: ScriptParts) -> str:
    """Return a script of the same small size for any number of tasks: the runner has the logic."""
    backend, setup = site.backend, submit.process.settings.setup
    lines = [
        "#!/bin/bash",
        backend.script_preamble,
        _IGNORE_WARNINGS if submit.chain else backend.requeue_guard,
        f'swath_job="{backend.job_in_script}" swath_index="{backend.index_in_script}"',
        f'swath_fail() {{ echo "swath: job $swath_job on $HOSTNAME: $1" >&2; {parts.give_up}; }}',
        *parts.before,
    ]
    if backend.own_variables is not None:
        lines.append(f". {parts.environment} || swath_fail 'no environment'")
    lines += parts.after_environment
    if setup:
        lines += [
            f"cd {parts.folder} || swath_fail 'cannot enter the folder'",
            *setup_lines(setup, _SETUP_FAILED),
        ]
    lines += [
        *site.choice_of_python(),
        'command -v "$swath_python" >/dev/null || swath_fail "there is no $swath_python here. '
        f'Set python under [backend.{site.settings.on}], or load one in setup."',
        parts.start,
    ]
    return "".join(f"{line}\n" for line in lines if line)
