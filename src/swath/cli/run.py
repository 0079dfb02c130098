"""This module defines `swath run`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from shlex import join
from typing import Any

import click

from swath.cli.options import configure, quiet_flag, run_flags, setting_flags, settings_in
from swath.model.errors import SwathError
from swath.model.settings import Scope


@contextmanager
def _showing_users_traceback() -> Iterator[None]:
    """Add the workflow's own lines to an error that its code has caused."""
    from swath.flow.mistakes import users_traceback

    try:
        yield
    except SwathError as error:
        if error.__cause__:
            raise SwathError(f"{error}\n{users_traceback(error.__cause__)}") from None
        raise


@click.command("run", short_help="Run a workflow from a Python file.")
@click.argument("target", metavar="FILE[:FUNCTION]")
@click.argument("words", nargs=-1, metavar="[NAME=VALUE]...")
@click.option("--fresh", is_flag=True, help="Run every task again, and reuse none.")
@quiet_flag
@run_flags
@setting_flags(settings_in(Scope.RUN, Scope.TASKS, Scope.WORKFLOW))
@_showing_users_traceback()
def run_command(
    target: str,
    words: tuple[str, ...],
    fresh: bool,
    quiet: bool,
    name: str | None,
    dry_run: bool,
    **flags: Any,
) -> int:
    """Run a workflow: the channels that a Python file's `main` returns.

    \b
      swath run pipeline.py n_tasks=50 --on slurm
      swath run pipeline.py:qc samples=samples.csv

    Each NAME=VALUE is an argument of the function, converted by its annotation. Finished tasks
    are reused, and the jobs of a driver that died are taken over.
    """
    from swath.api.session import Work, callers_folder, open_site
    from swath.api.workflow_file import build_workflow, split_target
    from swath.api.workflows import open_source
    from swath.cli.running import run_to_end, show_dry_run

    configuration = configure(flags)
    callers_folder()  # if it is gone, the workflow's file must not get the blame
    path, function = split_target(target)
    ends = build_workflow(path, function, words)
    site = open_site(configuration)
    source = open_source(ends, configuration, site, fresh=fresh, keep_results=False)
    identity = os.fsencode("\0".join([os.path.realpath(path), function, *sorted(words)]))
    word = os.path.splitext(os.path.basename(path))[0]
    work = Work(join(["run", target, *words]), word, identity, name, not fresh, source.feeders())
    if dry_run:
        return show_dry_run(site, source, work)
    try:
        return run_to_end(
            configuration, site, source, work, lambda: source.close(finish=True), quiet=quiet
        )
    finally:
        source.close(finish=False)
