"""This module turns the plan's decision into a job: its script, and the header of its manifest."""

import math
import os
import sys
from collections.abc import Mapping
from enum import Enum
from shlex import quote
from zlib import crc32

from swath.formats.environment import JOB_VARIABLE
from swath.formats.manifest import STAND_ASIDE_SECONDS, Header, Kind
from swath.formats.setup import guarded, setup_lines
from swath.formats.spec import ContainerChoice
from swath.formats.variables import variable_lines
from swath.model.jobs import ArrayJob
from swath.model.tasks import ProcessInfo
from swath.model.units import MIB
from swath.plan.decisions import Submit
from swath.sites import conda
from swath.sites.base import JobFiles, ScriptParts, Site
from swath.sites.threads import thread_limits
from swath.store.layout import RunName

_UNSEEN_SECONDS = 5
_MOST_CLOUD_SETUP = 1200  # characters; with more, AWS Batch has no room left to guard Python
_SETUP_FAILED = 'swath_fail "setup failed with status $swath_status at: $BASH_COMMAND"'


def environment_script(environment: Mapping[str, str], own_variables: str) -> bytes:
    """Return bash that restores the caller's variables and exported functions, such as `module`."""
    script = os.fsencode("\n".join(variable_lines(environment, own_variables)))
    return script + b"\n: %08x\n" % crc32(script)  # by which a job knows its own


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
        if chosen is True and wants.nodes:  # the other nodes must see it
            chosen = False
        scratch = chosen if isinstance(chosen, str) else places[chosen]
    signals = site.backend.signals(submit.request)
    linger = submit.linger
    if linger and site.limits.machine:
        linger = linger._replace(driver=os.getpid())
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
        signals=None if site.limits.machine else signals._replace(relay=""),
        linger=linger,
        last_attempt=settings.retries + 1,
        failure_claims=f"{run.folder}/failed-{crc32(ascii(process.name).encode())}",
    )
    header = site.adapt_header(header)
    if process.conda and process.kind is Kind.CALL:
        header = conda.with_its_python(header, conda.folder_of(site, process.conda))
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
        script=_script(site, submit, header, files),
        environment=site.environment,
        output_folder=locate(run.logs),
        throttle=submit.array.throttle,
        script_path=locate(files.script) if site.backend.script_as_file else "",
        detached=submit.chain is not None,
        after=submit.after,
        container=process.settings.container,
        container_options=process.settings.container_options,
        avoid=submit.avoid_nodes,
        pack=header.pack,
    )
    return site.adapt_job(job, submit.chain, files)


def setup_of(site: Site, process: ProcessInfo) -> tuple[str, ...]:
    """Return the commands that an element runs first. Conda's are last, so its programs win."""
    if not process.conda:
        return process.settings.setup
    return *process.settings.setup, *conda.activation(conda.folder_of(site, process.conda))


def _script(site: Site, submit: Submit, header: Header, files: JobFiles) -> str:
    """Return a script of the same small size for any number of tasks: the runner has the logic."""
    backend, parts = site.backend, site.script_parts(files, header.folder)
    signals = backend.signals(submit.request)
    warnings = dict.fromkeys(n for n in ("USR1", "USR2", *signals.asked) if n not in signals.stops)
    avoided = "|".join(map(quote, header.avoid))
    # There, a script that failed at once would leave its place to the next that is submitted.
    hold = f"case ${{HOSTNAME%%.*}} in {avoided}) sleep {STAND_ASIDE_SECONDS};; esac; "
    lines = [
        "#!/bin/bash",
        f"trap '' {' '.join(warnings)}" * bool(warnings),  # or one during `setup` would kill bash
        backend.script_preamble,
        "" if submit.chain else backend.requeue_guard,
        f'swath_job="{backend.job_in_script}" swath_index="{backend.index_in_script}"',
        'swath_fail() { echo "swath: job $swath_job on $HOSTNAME: $1" >&2; '
        f"{hold * bool(avoided)}{parts.give_up}; }}",
        signals.relay,
        *(_awaiting(site) if parts.needs_environment else ()),
        *parts.before,
    ]
    if backend.own_variables is not None:
        lines.append(_reading_environment(site, backend.own_variables, parts))
    lines += parts.after_environment
    if header.pack > 1 or (site.limits.machine and site.settings.max_running != 1):
        lines.append(thread_limits(header.cpus, submit.process.settings, site.environment))
    if (wanted := submit.process.conda) and not wanted.folder:  # it may be new to this node
        lines.append(f"swath_await {quote(conda.folder_of(site, wanted))}/conda-meta/history")
    if setup := setup_of(site, submit.process):
        steps = [
            f"cd {parts.folder} || swath_fail 'cannot enter the folder'",
            *setup_lines(setup, _SETUP_FAILED),
        ]
        trial = "; ".join([*site.choice_of_python(), f'"$swath_python" {parts.python_trial}'])
        if not (backend.runs_the_container and sum(map(len, steps)) > _MOST_CLOUD_SETUP):
            steps = guarded(steps, trial)
        if avoided and not submit.chain:  # there, the runner only hands back
            steps = [f"case ${{HOSTNAME%%.*}} in {avoided}) ;; *)", *steps, "esac"]
        lines += steps
    job = f"{header.salt} {header.array} {files.driver} $((SECONDS)) {site.node_lag()}"
    lines += [
        *site.choice_of_python(),
        'command -v "$swath_python" >/dev/null || swath_fail "there is no $swath_python here. '
        f'Set python under [backend.{site.settings.on}], or load one in setup."',
        f'export {JOB_VARIABLE}="{job}"',
        parts.start,
    ]
    return "".join(f"{line}\n" for line in lines if line)


def _awaiting(site: Site) -> list[str]:
    """Return bash that defines `swath_await FILE [TEST]`, which waits out a node's cache.

    Listing the folders above a file drops what the node knew of them. A node that does not even see
    the store is given up soon, since it probably lacks the mount.
    """
    if not (lag := site.node_lag()):
        return ['swath_await() { [ -r "$1" ] && ${2-:} "$1"; }']
    store = quote(site.store.volume.locate(""))
    return [
        "swath_await() {",
        "  local began=$SECONDS patience folder",
        '  until { read -rn1 _ <"$1" && ${2-:} "$1"; } 2>/dev/null; do',
        f"    [ -d {store} ] && patience={lag} || patience={_UNSEEN_SECONDS}",
        "    ((SECONDS - began < patience)) || return 1",
        "    folder=$1",
        '    for _ in 1 2 3 4 5; do folder=${folder%/*}; ls "$folder/"; done &>/dev/null',
        "    sleep 0.5",
        "  done",
        "}",
    ]


def _reading_environment(site: Site, own_variables: str, parts: ScriptParts) -> str:
    """Return bash that takes on the caller's variables, once their file is whole and this job's."""
    if not parts.needs_environment:
        return f". {parts.environment} 2>/dev/null || true"
    seal = environment_script(site.environment, own_variables).splitlines()[-1].decode()
    return (
        f'swath_is_ours() {{ swath_text=$(<"$1") && [[ $swath_text == *{quote(seal)} ]]; }}\n'
        f"swath_await {parts.environment} swath_is_ours || swath_fail 'no environment'\n"
        'eval "$swath_text"; unset swath_text'
    )
