"""This module has what every command that starts a run does with its task source."""

import sys
from collections.abc import Callable
from contextlib import ExitStack, nullcontext, suppress
from enum import IntEnum
from typing import TYPE_CHECKING, TextIO

from swath.api.on_end import running_on_end
from swath.api.session import Work, interrupt_on_ctrl_c, open_driver
from swath.driver.preview import preview
from swath.model.configuration import Configuration
from swath.model.errors import SwathError, say
from swath.model.tasks import TaskSource
from swath.report.ending import describe_ending, describe_preview
from swath.report.watching import watching
from swath.sites.base import Site

if TYPE_CHECKING:
    from swath.cli.background import Background
    from swath.flow.source import FlowSource


class Exit(IntEnum):
    """These are the exit statuses of a command that ran tasks."""

    OK = 0
    TASKS_FAILED = 1
    INTERRUPTED = 130


def show_dry_run(site: Site, source: TaskSource, work: Work) -> Exit:
    first = preview(site, source, work.stem(site))
    sys.stdout.buffer.write(describe_preview(first))
    sys.stdout.buffer.flush()
    return Exit.OK


def show_forecast(
    site: Site, source: "FlowSource", work: Work, stdout: TextIO, *, as_json: bool
) -> Exit:
    from swath.driver.forecast import forecast
    from swath.report.forecast import describe_forecast, forecast_as_json

    try:
        found = forecast(site.pools, source, work.stem(site))
    finally:
        source.close(finish=False)
    stdout.flush()
    stdout.buffer.write(forecast_as_json(found) if as_json else describe_forecast(found))
    stdout.buffer.flush()
    return Exit.OK


def run_to_end(
    configuration: Configuration,
    site: Site,
    source: TaskSource,
    work: Work,
    finish_output: Callable[[], None],
    *,
    quiet: bool,
    background: "Background | None" = None,
) -> Exit:
    where = configuration.flags_to_find_runs()
    with open_driver(site, source, work) as driver, ExitStack() as stack:
        summary = driver.summary
        if background:
            background.take_over(driver, where)
        stack.enter_context(running_on_end(site.settings.on_end, summary))
        try:
            with interrupt_on_ctrl_c(driver), nullcontext() if quiet else watching(driver):
                if background:
                    background.release_parent_soon(driver)
                driver.run()
        except SwathError:
            with suppress(SwathError):
                finish_output()
            if summary.succeeded or summary.failed:
                say(describe_ending(summary, where))
            raise
        if summary.ending != "interrupted":
            finish_output()
    if not (quiet and summary.ok):
        say(describe_ending(summary, where))
    if summary.ending == "interrupted":
        return Exit.INTERRUPTED
    return Exit.OK if summary.ok else Exit.TASKS_FAILED
