"""Turns the plan's decision into a job: its script, and the header of its manifest."""

import math
import os
import re
import sys
from collections.abc import Mapping
from enum import Enum
from shlex import join, quote
from typing import TYPE_CHECKING, NamedTuple

from swath.driver.context import Site
from swath.formats.causes import COULD_NOT_START
from swath.formats.manifest import ContainerChoice, Header, Kind
from swath.formats.setup import setup_lines
from swath.model.jobs import ArrayJob, Transfer
from swath.model.units import MIB
from swath.plan.decisions import Submit
from swath.store.layout import RunName

if TYPE_CHECKING:
    from swath.store.volumes.bucket import BucketVolume

# Bash sets these itself, and refuses an assignment to most of them.
_BASH_VARIABLES = r"_|BASH(OPTS|PID|_VERSI\w+)?|E?UID|PPID|SHELLOPTS|SHLVL|(OLD)?PWD|HOSTNAME"
# Where files are transferred, an element's own folder on its node stands for the store.
_NODE_LOGS = "logs"
_NODE_WORK = "work"
# Outputs first, since a task's record says that they are safe.
_RETURNS = {"files": "../../../files", _NODE_LOGS: "../logs"}
_IGNORE_WARNINGS = "trap '' USR1"  # or one during `setup` would kill bash
_SETUP_FAILED = 'swath_fail "setup failed with status $swath_status at: $BASH_COMMAND"'
_RECEIPTS = "receipts-"  # of each run that a detached one waits for
PART_PREFIX = "manifest-"  # of the one part of the manifest that such an element gets
MODULES = "modules.zip"  # the project's, for Python calls


class JobFiles(NamedTuple):
    """What a job reads, by its path in the store."""

    runner: str
    environment: str  # only where the backend has `own_variables`
    manifest: str
    offset: int


def script_path(run: RunName, array: int) -> str:
    return f"{run.folder}/script-{array}"


def outgoing_folder(run: RunName, array: int) -> str:
    return f"{run.folder}/outgoing-{array}"


def files_for_all(site: Site, run: RunName, array: int, files: JobFiles) -> dict[str, str]:
    """What is transferred to every element: paths in the store, by their names on the node."""
    paths = {"script": script_path(run, array), "runner.pyz": files.runner}
    if site.backend.own_variables is not None:
        paths["environment"] = files.environment
    return paths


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
    transfers = site.limits.transfers
    python = (transfers and site.backend.options.python) or sys.executable
    python_path = [os.path.abspath(folder) for folder in sys.path]
    if site.store.host:  # this machine's paths could name other things there
        python, python_path = "", []
    python_path += [MODULES] * transfers
    container = None
    if (image := process.settings.container) and not site.backend.runs_the_container:
        options, engine = process.settings.container_options, process.settings.container_engine
        cache = "" if transfers else site.store.script_volume.locate("images")
        container = ContainerChoice(image, list(options), engine, cache)
        # The image brings its own Python and packages, and only the project comes along.
        installed = tuple(f"{prefix}/" for prefix in (sys.prefix, sys.base_prefix))
        python_path = [
            p for p in python_path if not (p.startswith(installed) or "site-packages" in p)
        ]
    if site.is_remote and not transfers:
        python_path.append(f"{run.folder}/{MODULES}")
    chain = submit.chain
    if chain and transfers:
        gates = [gate._replace(logs=f"{_RECEIPTS}{n}") for n, gate in enumerate(chain.gates)]
        chain = chain._replace(gates=gates)
    scratch = None
    if process.in_scratch:
        shared = not (transfers or site.store.bucket)
        in_store = site.store.volume.locate(f"{run.folder}/scratch") if shared else ""
        places = {True: "", False: in_store}
        chosen = process.settings.scratch
        scratch = chosen if isinstance(chosen, str) else places[chosen]
    return Header(
        array=submit.array.number,
        salt=salt,
        submitted=site.clock.time(),
        kind=process.kind,
        folder=_NODE_WORK if transfers else site.tasks_folder,
        scratch=scratch,
        env=dict(process.settings.env),
        cpus=wants.cpus or 1,
        memory_mb=wants.memory and math.ceil(wants.memory / MIB),
        gpus=wants.gpus.count if wants.gpus else 0,
        time_seconds=wants.time,
        pack=submit.array.pack,
        budget=submit.budget,
        pulse_seconds=site.policy.pulse_seconds if site.limits.machine else None,
        python=python,
        python_version=f"{sys.version_info.major}.{sys.version_info.minor}",
        python_path=python_path if process.kind is Kind.CALL else [],
        program=process.program,
        container=container,
        chain=chain,
        fatal_attempt=process.settings.retries + 1 if process.settings.on_error == "stop" else None,
        keeps_stdout=_keeps_stdout(process.settings.output),
    )


def _keeps_stdout(declared: object) -> bool:
    """Say whether `swath.STDOUT`, the one output that is no text or list, is declared."""
    outputs = declared.values() if isinstance(declared, Mapping) else [declared]
    return any(isinstance(each, Enum) for each in outputs)


def make_job(site: Site, run: RunName, salt: int, submit: Submit, files: JobFiles) -> ArrayJob:
    process, number, volume = submit.process, submit.array.number, site.store.script_volume
    transfer = None
    if site.limits.transfers:  # `TransferFiles` adds what each element gets
        names = list(files_for_all(site, run, number, files))
        gates = submit.chain.gates if submit.chain else []
        receipts = {f"{_RECEIPTS}{n}": volume.locate(gate.logs) for n, gate in enumerate(gates)}
        folder = volume.locate(outgoing_folder(run, number))
        transfer = Transfer(folder, names, [], _RETURNS, receipts)
    elif site.store.bucket and site.backend.script_as_file:
        paths = files_for_all(site, run, number, files._replace(runner="")).values()
        names = [os.path.basename(path) for path in paths if path]
        transfer = Transfer(volume.locate(run.folder), names, [], {})
    return ArrayJob(
        name=run.stem if process.kind is Kind.COMMAND else f"{run.stem}.{process.name}",
        tag=f"swath-{salt:08x}-{number}",
        size=len(submit.array.elements),
        resources=submit.request,
        script=_script(site, run, submit, files),
        environment=site.environment,
        output_folder="" if site.store.bucket else volume.locate(run.logs),
        throttle=submit.array.throttle,
        script_path=volume.locate(script_path(run, number)) if site.backend.script_as_file else "",
        transfer=transfer,
        detached=submit.chain is not None,
        after=submit.after,
        container=process.settings.container,
        container_options=process.settings.container_options,
    )


class _Places(NamedTuple):
    """Where a job script finds things. Each is bash text."""

    before: list[str]  # lines that come first
    after_environment: list[str]
    environment: str
    folder: str
    start: str  # becomes the runner
    give_up: str = f"exit {COULD_NOT_START}"


def _script(site: Site, run: RunName, submit: Submit, files: JobFiles) -> str:
    """Small, and the same size for any number of tasks: all logic is in the runner."""
    backend, setup = site.backend, submit.process.settings.setup
    if site.store.bucket:
        places = _in_a_bucket(site, site.store.bucket, run, files)
    else:
        places = _on_the_node() if site.limits.transfers else _in_the_store(site, run, files)
    lines = [
        "#!/bin/bash",
        backend.script_preamble,
        _IGNORE_WARNINGS if submit.chain else backend.requeue_guard,
        f'swath_job="{backend.job_in_script}" swath_index="{backend.index_in_script}"',
        f'swath_fail() {{ echo "swath: job $swath_job on $HOSTNAME: $1" >&2; {places.give_up}; }}',
        *places.before,
    ]
    if backend.own_variables is not None:
        lines.append(f". {places.environment} || swath_fail 'no environment'")
    lines += places.after_environment
    if setup:
        lines += [
            f"cd {places.folder} || swath_fail 'cannot enter the folder'",
            *setup_lines(setup, _SETUP_FAILED),
        ]
    lines += [
        *_choice_of_python(site),
        'command -v "$swath_python" >/dev/null || swath_fail "there is no $swath_python here. '
        f'Set python under [backend.{site.settings.on}], or load one in setup."',
        places.start,
    ]
    return "".join(f"{line}\n" for line in lines if line)


def _choice_of_python(site: Site) -> list[str]:
    if chosen := site.backend.options.python or (site.store.host and "python3"):
        return [f"swath_python={quote(chosen)}"]
    return [
        f"swath_python={quote(sys.executable)}",
        '[ -x "$swath_python" ] || swath_python=python3',
    ]


def _start(runner: str, arguments: str) -> str:
    return f'exec "$swath_python" -I -S {runner} "$BASH" {arguments}'


def _in_the_store(site: Site, run: RunName, files: JobFiles) -> _Places:
    locate = site.store.volume.locate
    runner = quote(locate(files.runner))
    arguments = join([locate(""), run.logs, files.manifest, str(files.offset)])
    return _Places(
        before=[f"[ -r {runner} ] || swath_fail 'this node does not see the store'"],
        after_environment=[],
        environment=quote(locate(files.environment)),
        folder=quote(site.tasks_folder),
        start=_start(runner, f'{arguments} "$swath_index" "$swath_job"'),
    )


def _on_the_node() -> _Places:
    return _Places(
        before=[
            # An element may run twice, and what it brings back must not replace an earlier log.
            'swath_store=$PWD swath_log="$HOSTNAME.$swath_job.$RANDOM$RANDOM"',
            f"mkdir -p -m 700 {join([*_RETURNS, _NODE_WORK])} || exit {COULD_NOT_START}",
            f'exec >"{_NODE_LOGS}/$swath_log.out" 2>&1',
        ],
        after_environment=['[ -d "$HOME" ] || export HOME=$swath_store'],
        environment="./environment",
        folder=_NODE_WORK,
        start=_start(
            '"$swath_store/runner.pyz"',
            f'"$swath_store" {_NODE_LOGS} "$swath_store"/{PART_PREFIX}* 0 '
            '"$swath_index" "$swath_job" "$swath_log"',
        ),
    )


def _in_a_bucket(site: Site, bucket: "BucketVolume", run: RunName, files: JobFiles) -> _Places:
    """What the node has of the caller's folder and environment is used; neither is needed."""
    from swath.driver import bucket_script

    manifest = bucket.segment_at(files.manifest, files.offset)
    environment = quote(site.store.script_volume.locate(files.environment))
    if site.backend.script_as_file:  # it came along with the script
        environment = f"./{os.path.basename(files.environment)}"
    return _Places(
        before=bucket_script.opening(bucket, run.logs, manifest, _choice_of_python(site)),
        after_environment=[],
        environment=f"{environment} 2>/dev/null || true",
        folder=f'{quote(site.folder)} 2>/dev/null || cd "$swath_tmp/work"',
        start=f"swath_start {quote(files.runner)}",
        give_up="swath_start ''",
    )
