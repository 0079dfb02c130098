"""This module has `swath.submit`, `swath.attach` and `swath.Run`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Unpack

from swath.api.config_files import load_configuration
from swath.api.reports import Report, report_of
from swath.api.runs import Runs
from swath.api.session import Work, heartbeat, hold_run, interrupt_on_ctrl_c, open_site
from swath.commands.map import values as sources
from swath.commands.map.source import MapSource
from swath.commands.map.values import Values
from swath.driver.detached.dependencies import Predecessors
from swath.driver.detached.launch import Launch
from swath.driver.preview import Preview
from swath.model.configuration import Configuration
from swath.model.errors import SwathError, explaining
from swath.model.faults import explaining_faults
from swath.model.keywords import CommandSettings
from swath.model.settings import DEFINITIONS, Scope, parse_layer
from swath.model.units import parse_count
from swath.report.status import status_data
from swath.report.verdicts import summarise, unsuccessful
from swath.sites.base import Site
from swath.store.layout import RunName
from swath.store.overview import recall_overview


class Run:
    """This is one run in a store. `submit` and `attach` return one."""

    def __init__(self, runs: Runs, run: RunName, name: str) -> None:
        self._runs = runs
        self._run = run
        self._name = name

    def __repr__(self) -> str:
        return f"<swath.Run {self.name}>"

    @property
    def name(self) -> str:
        """This is the run's name for `attach`, `after` and the `swath` command."""
        return self._name

    @explaining_faults()
    def status(self) -> dict[str, Any]:
        """Return how far the run has got, with the fields of `swath status --json`."""
        read = self._runs.reader([self._run])
        return status_data(recall_overview(self._runs.store, self._run, read))

    @explaining_faults()
    def wait(self, timeout: float | None = None) -> Report:
        """Wait for the end. After `timeout` seconds, raise `TimeoutError` and let the run go on."""
        (history,), _ = self._runs.wait([self._run], timeout=timeout)
        return report_of(summarise(history, self.name), unsuccessful(history), [])

    @explaining_faults()
    def cancel(self) -> None:
        """End the run and all that needs its success. Return when their jobs have gone."""
        self._runs.cancel(self._run)


@explaining_faults()
def submit(
    command: str,
    values: Iterable[object] | None = None,
    *,
    count: int | None = None,
    table: str | os.PathLike[str] | None = None,
    after: Run | str | Iterable[Run | str] = (),
    after_each: Run | str | None = None,
    after_any: Run | str | Iterable[Run | str] = (),
    name: str | None = None,
    resume: bool = False,
    profile: str | None = None,
    **settings: Unpack[CommandSettings],
) -> Run:
    """Queue a shell command and return, as `swath submit` does. Nothing here need stay alive.

    It runs for each of `values` (a tuple fills `{1}`, `{2}` and so on), each row of `table` or
    each number below `count`; with none of these, once. `after` names runs, or jobs as "job:123",
    all of whose tasks must succeed first. `after_each` has task i wait for task i of that run.
    `after_any` names runs or jobs that must have ended first, however they did.
    With `resume`, only the tasks that have not succeeded in an earlier run are queued.
    `settings` are such as `on`, `memory` and `retries`, and stand over swath.toml.
    """
    if not (isinstance(command, str) and command.strip()) or "\0" in command:
        raise SwathError(f"submit: expected a shell command as text, not {command!r}.")
    configuration = _configure("submit", profile, settings)
    if callable(configuration.settings.check) or any(map(callable, settings.values())):
        raise SwathError("submit: a setting cannot be a function, since no driver would call it.")
    rows = _choose_values(values, count, table)
    site = open_site(configuration)
    submission = CheckedRun(
        configuration,
        site,
        command.strip(),
        rows,
        _names_of(after, site),
        None if after_each is None else _name_of(after_each, site),
        _names_of(after_any, site),
        name,
        resume=resume,
    )
    return submission.queue()


@explaining_faults()
def attach(
    name: str | None = None, *, profile: str | None = None, **settings: Unpack[CommandSettings]
) -> Run:
    """Find a run by name; by default the latest. `settings` say where it is, such as `store`."""
    runs = Runs(_configure("attach", profile, settings))
    run = runs.find(name)
    return Run(runs, run, run.exact if name is None or name != run.stem else name)


class CheckedRun:
    """This is a detached run that has been checked, and is yet to be queued."""

    def __init__(
        self,
        configuration: Configuration,
        site: Site,
        command: str,
        values: Values | None,
        after: Sequence[str],
        after_each: str | None,
        after_any: Sequence[str],
        name: str | None,
        *,
        resume: bool,
    ) -> None:
        """Check the run. With no `values`, the command runs once, as it stands."""
        if values is None:
            sources.refuse_unfilled(command)
        self._configuration = configuration
        self._site = site
        if site.settings.on_end:
            site.say("on_end needs a driver, so it will not run. Submit it with --after-any.")
        word = os.path.basename(command.split()[0]) if command else "commands"
        # A name must go on meaning this run, even if the same command is submitted again.
        self._work = Work(f"submit {command}".strip(), word, os.urandom(8), name)
        self._stem = self._work.stem(site)
        if resume:
            Runs(configuration, site).notice_endings()
        self.predecessors = Predecessors(site, after, after_each, after_any)
        source = MapSource(
            command if values else "",
            values or sources.from_rows([(command,)], 1),
            configuration,
            site.folder,
            resume=resume,
            ordered=False,
            prints=False,
            files=site.files_to_send,
            project=site.project,
        )
        self.launch = Launch(site, source, self.predecessors, values.length if values else 1)
        if after_any and not self.predecessors.cancel_reason:
            self.preview()  # for which a backend refuses what it cannot wait for

    def preview(self) -> Preview:
        return self.launch.preview(self._stem)

    def queue(self) -> Run:
        lease = hold_run(self._site, self._work)
        with heartbeat(self._site, lease, self.launch), interrupt_on_ctrl_c(self.launch):
            self.launch.run(lease)
        run = lease.run
        name = str(run) if self._work.name is None else run.exact
        return Run(Runs(self._configuration, self._site), run, name)


def _configure(call: str, profile: str | None, settings: Mapping[str, object]) -> Configuration:
    layer = parse_layer(settings, call)
    for setting in layer:
        if DEFINITIONS[setting].scope is Scope.WORKFLOW:
            raise SwathError(f"{call}: only the processes of a workflow have {setting!r}.")
    return load_configuration(layer, call, profile)


def _names_of(runs: object, site: Site) -> list[str]:
    several = runs if isinstance(runs, Iterable) and not isinstance(runs, str) else [runs]
    return [_name_of(each, site) for each in several if each is not None]


def _name_of(run: object, site: Site) -> str:
    if isinstance(run, str):
        return run
    if not isinstance(run, Run):
        raise SwathError(f'submit: expected a Run, its name or "job:ID" to wait for, not {run!r}.')
    if (theirs := str(run._runs.store)) != str(site.store):
        raise SwathError(f"submit: run {run.name} is in {theirs}. A chain needs one store.")
    return run._run.exact


def _choose_values(
    values: Iterable[object] | None, count: object, table: str | os.PathLike[str] | None
) -> Values | None:
    if sum(each is not None for each in (values, count, table)) > 1:
        raise SwathError("submit: give only one of values, count and table.")
    if table is not None:
        return sources.from_table(os.fspath(table))
    if count is not None:
        with explaining("submit: count"):
            return sources.from_count(parse_count(count, least=0, most=sources.MOST_TASKS))
    if values is None:
        return None
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise SwathError(f"submit: values should be a list, not {values!r}. Did you mean count?")
    rows = [
        tuple(map(_text, each if isinstance(each, tuple | list) else [each])) for each in values
    ]
    widths = {len(row) for row in rows}
    if len(widths) > 1 or 0 in widths:
        raise SwathError("submit: each of the values needs the same number of parts, at least one.")
    return sources.from_rows(rows, max(widths, default=0))


def _text(value: object) -> str:
    text = os.fsdecode(value) if isinstance(value, bytes | os.PathLike) else str(value)
    if "\0" in text:
        raise SwathError(f"submit: a value cannot hold a NUL character, as {text!r} does.")
    return text
