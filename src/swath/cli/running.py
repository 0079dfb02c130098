"""This module has what every command that starts a run does with its task source."""

import sys
from collections.abc import Callable
from contextlib import nullcontext, suppress
from enum import IntEnum

from swath.api.session import Work, interrupt_on_ctrl_c, open_driver
from swath.driver.preview import preview
from swath.model.configuration import Configuration
from swath.model.errors import SwathError, say
from swath.model.tasks import TaskSource
from swath.report.ending import describe_ending, describe_preview
from swath.report.watching import watching
from swath.sites.base import Site


class Exit(IntEnum):
    """These are the exit statuses of a command that ran tasks."""

    OK = 0
    TASKS_FAILED = 1
    INTERRUPTED = 130


def show_dry_run(site: Site, source: TaskSource, work: Work) -> Exit:
    first = preview(site, source, work.stem(site), work.feeders or {})
    sys.stdout.buffer.write(describe_preview(first))
    sys.stdout.buffer.flush()
    return Exit.OK


def run_to_end(
    configuration: Configuration,
    site: Site,
    source: TaskSource,
    work: Work,
    finish_output: Callable[[], None],
    *,
    quiet: bool,
) -> Exit:
    where = configuration.flags_to_find_runs()
    with open_driver(site, source, work) as driver:
        summary = driver.summary
        try:
            with interrupt_on_ctrl_c(driver), nullcontext() if quiet else watching(driver):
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
