"""`swath.run` runs a workflow from Python. The command `swath run` shares its helpers."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from threading import current_thread, main_thread
from typing import Any, Unpack

from swath.api.config_files import load_configuration
from swath.api.on_end import running_on_end
from swath.api.pools import Placer
from swath.api.reports import Report, report_of
from swath.api.session import Work, interrupt_on_ctrl_c, open_driver, open_site
from swath.flow.channel import Channel, Recipe, recipe_of
from swath.flow.graph.step import Step
from swath.flow.mistakes import brief, callers_line
from swath.flow.process import Process
from swath.flow.source import FlowSource, upstream_of
from swath.flow.workflow_run import WorkflowRun
from swath.model.configuration import Configuration
from swath.model.errors import SwathError, say
from swath.model.faults import explaining_faults
from swath.model.keywords import WorkflowSettings
from swath.model.settings import DEFINITIONS, Scope, parse_layer
from swath.report.ending import describe_ending
from swath.report.watching import watching
from swath.sites.base import Site

Channels = Channel[Any] | Sequence[Channel[Any]] | Mapping[str, Channel[Any]]


def run(
    channels: Channels,
    /,
    *,
    fresh: bool = False,
    quiet: bool = False,
    name: str | None = None,
    profile: str | None = None,
    **settings: Unpack[WorkflowSettings],
) -> Report:
    """Run all that a channel needs, or a list or dict of channels, and wait for the end.

    `settings`, such as `on="slurm"`, stand where flags do: over swath.toml and under decorators.
    With `fresh`, no finished task is reused. Progress is shown if standard error is a terminal.
    With `quiet` it is not, nor is the summary if all goes well.

    Failed tasks raise nothing, so look at the report's `ok`. A mistake in the workflow raises
    `SwathError`. Ctrl-C cancels the jobs, keeps what has finished, and raises KeyboardInterrupt.
    """
    try:
        with explaining_faults():
            return _run(channels, fresh, quiet, name, profile, settings)
    except SwathError as error:  # its message has the user's line, and our frames would hide that
        raise error.with_traceback(None) from error.__cause__


def _run(
    channels: Channels,
    fresh: bool,
    quiet: bool,
    name: str | None,
    profile: str | None,
    settings: Mapping[str, object],
) -> Report:
    where = f"{callers_line()}: swath.run"
    ends = ends_of(channels, f"{where} was given")
    layer = parse_layer(settings, where)
    for unused in (n for n in layer if DEFINITIONS[n].scope is Scope.COMMANDS):
        raise SwathError(f"{where}: only commands have {unused!r}.")
    configuration = load_configuration(layer, "swath.run", profile)
    site = open_site(configuration)
    source = open_source(ends, configuration, site, fresh=fresh, keep_results=True)
    steps = [recipe.name for recipe in upstream_of(ends) if recipe.kind is Step]
    # A notebook's arguments change with each kernel, and would hide a run that waits for adoption.
    script = sys.argv if hasattr(sys.modules["__main__"], "__file__") else []
    # Threads that run one pipeline on different items must not refuse each other.
    thread = [] if current_thread() is main_thread() else [current_thread().name]
    identity = os.fsencode("\0".join(["swath.run", *script, *thread, *steps]))
    title, word = f"run {', '.join(steps)}", steps[-1] if steps else ""
    work = Work(title, word, identity, name, not fresh, source.feeders(), says_why=not quiet)
    # The display takes over sys.stdout, which only one thread can do at a time.
    shown = not (quiet or thread) and sys.stderr is sys.__stderr__ and os.isatty(2)
    on_end = site.settings.on_end
    with open_driver(site, source, work) as driver, running_on_end(on_end, driver.summary):
        try:
            with interrupt_on_ctrl_c(driver), watching(driver) if shown else nullcontext():
                summary = driver.run()
        finally:
            source.close(finish=driver.summary.ending != "interrupted")
    if not (quiet and summary.ok):
        say(describe_ending(summary, configuration.flags_to_find_runs()))
    if summary.ending == "interrupted":
        raise KeyboardInterrupt
    results: Any = source.results()
    if isinstance(channels, Mapping):
        results = dict(zip(channels, results, strict=True))
    return report_of(
        summary, source.failures, results[0] if isinstance(channels, Channel) else results
    )


def ends_of(channels: object, who_gave: str) -> list[Recipe]:
    given: Iterable[object] = [channels]
    if isinstance(channels, list | tuple | dict) and channels:
        given = channels.values() if isinstance(channels, dict) else channels
    ends = []
    for each in given:
        if not isinstance(each, Channel):
            cure = "Call it" if isinstance(each, Process) or callable(each) else "Give a channel"
            raise SwathError(f"{who_gave} {brief(each)}, which is not a channel. {cure}.")
        ends.append(recipe_of(each))
    return ends


def open_source(
    ends: Sequence[Recipe],
    configuration: Configuration,
    site: Site,
    *,
    fresh: bool,
    keep_results: bool,
    dry_run: bool = False,
    until: Sequence[str] = (),
    force: Sequence[str] = (),
) -> FlowSource:
    if configuration.processes or configuration.labels:
        from swath.api.stray_tables import check_tables

        definitions = (each.details[0] for each in upstream_of(ends) if each.kind is Step)
        labels = (configuration.for_process(each.name, each.layer).label for each in definitions)
        check_tables(configuration, labels, site.store)
    configuration.place = Placer(site, configuration).place
    files = site.files.read_only() if dry_run else site.files
    shared = WorkflowRun(configuration, site.folder, files, say, not fresh, site.project, dry_run)
    return FlowSource(ends, shared, keep_results=keep_results, until=until, force=force)
