"""This module defines `swath run`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from shlex import join
from textwrap import indent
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


class _RunCommand(click.Command):
    """With a file, --help describes that workflow instead of this command."""

    @_showing_users_traceback()
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        flag = self.get_help_option(ctx)
        if flag and not ctx.resilient_parsing and set(flag.opts).intersection(args):
            given, _, _ = self.make_parser(ctx).parse_args(list(args))
            if given.get(flag.name) is True and isinstance(target := given["target"], str):
                click.echo(_help_of_workflow(target, ctx.make_formatter()))
                ctx.exit()
        return super().parse_args(ctx, args)


def _help_of_workflow(target: str, page: click.HelpFormatter) -> str:
    from swath.api.workflow_file import load_function, split_target
    from swath.api.workflow_help import describe_function

    text, rows = describe_function(load_function(*split_target(target)))
    page.write_usage(join(["swath", "run", target]), "[NAME=VALUE]... [--params FILE] [OPTIONS]")
    page.write(f"\n{indent(text, '  ')}\n" * bool(text))
    with page.section("Parameters"):
        page.write_dl(rows or [("none", "")], col_max=40)
    return f"{page.getvalue()}\nFor the options, see: swath run --help"


@click.command("run", cls=_RunCommand, short_help="Run a workflow from a Python file.")
@click.argument("target", metavar="FILE[:FUNCTION]")
@click.argument("words", nargs=-1, metavar="[NAME=VALUE]...")
@click.option(
    "--params", metavar="FILE", multiple=True, help="Take values from a TOML, JSON or YAML file."
)
@click.option("--fresh", is_flag=True, help="Run every task again, and reuse none.")
@click.option(
    "--force", metavar="PROCESS", multiple=True, help="Run this process again, and what follows it."
)
@click.option(
    "--until", metavar="PROCESS", multiple=True, help="Run only this process, and what it needs."
)
@click.option("--json", "as_json", is_flag=True, help="With --dry-run, print one JSON object.")
@click.option("--detach", is_flag=True, help="Print the run's name, and go on in the background.")
@quiet_flag
@run_flags
@setting_flags(settings_in(Scope.RUN, Scope.TASKS, Scope.WORKFLOW))
@_showing_users_traceback()
def run_command(
    target: str,
    words: tuple[str, ...],
    params: tuple[str, ...],
    fresh: bool,
    force: tuple[str, ...],
    until: tuple[str, ...],
    as_json: bool,
    detach: bool,
    quiet: bool,
    name: str | None,
    dry_run: bool,
    **flags: Any,
) -> int:
    """Run a workflow: the channels that a Python file's `main` returns.

    \b
      swath run pipeline.py n_tasks=50 --on slurm
      swath run pipeline.py:qc samples=samples.csv
      swath run pipeline.py --dry-run --force align --until call
      swath run pipeline.py --help

    Each NAME=VALUE is an argument of the function, converted by its annotation. Finished tasks
    are reused, and the jobs of a driver that died are taken over.
    """
    from swath.api.session import Work, callers_folder, open_site
    from swath.api.workflow_file import build_workflow, split_target
    from swath.api.workflows import open_source
    from swath.cli.background import Background
    from swath.cli.running import run_to_end, show_forecast

    if as_json and not dry_run:
        raise SwathError("--json goes with --dry-run. For a run's state, use swath status --json.")
    stdout = sys.stdout
    if as_json:  # what the workflow prints must not spoil it
        click.get_current_context().with_resource(redirect_stdout(sys.stderr))
    background = Background() if detach and not dry_run else None
    callers_folder()  # if it is gone, the workflow's file must not get the blame
    path, function = split_target(target)
    configuration = configure(flags, path)
    ends = build_workflow(path, function, words, params)
    site = open_site(configuration)
    source = open_source(
        ends,
        configuration,
        site,
        fresh=fresh,
        keep_results=False,
        dry_run=dry_run,
        until=until,
        force=force,
    )
    files = list(map(os.path.realpath, params))
    identity = os.fsencode("\0".join([os.path.realpath(path), function, *sorted(words), *files]))
    word = os.path.splitext(os.path.basename(path))[0]
    title = join(["run", target, *words, *(f"--params={each}" for each in params)])
    work = Work(
        title, word, identity, name, not fresh, source.feeders(), source.is_partial, not quiet
    )
    if dry_run:
        return show_forecast(site, source, work, stdout, as_json=as_json)
    try:
        return run_to_end(
            configuration,
            site,
            source,
            work,
            lambda: source.close(finish=True),
            quiet=quiet,
            background=background,
        )
    finally:
        source.close(finish=False)
