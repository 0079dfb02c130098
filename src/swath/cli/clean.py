"""This module defines `swath clean`."""

import time
from typing import Any

import click

from swath.cli.completion import runs_argument
from swath.cli.options import open_runs, parse_flag, setting_flags
from swath.model.errors import SwathError
from swath.model.settings import WHERE_RUNS_ARE
from swath.model.units import format_size, parse_time, plural


@click.command("clean", short_help="Remove runs, or superseded files, from the store.")
@runs_argument
@click.option("--older-than", metavar="TIME", help="The runs that ended this long ago: 30d, 12h.")
@click.option("-a", "--all", "every_run", is_flag=True, help="Every run.")
@click.option("--superseded", is_flag=True, help="Only files that the latest runs no longer use.")
@click.option("--dry-run", is_flag=True, help="Show what would go; change nothing.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@setting_flags(WHERE_RUNS_ARE)
def clean_command(
    names: tuple[str, ...],
    older_than: str | None,
    every_run: bool,
    superseded: bool,
    dry_run: bool,
    as_json: bool,
    **flags: Any,
) -> int:
    """Remove runs from the store, with their logs, output files and checkpoints.

    \b
      swath clean --older-than 30d --dry-run
      swath clean pipeline-51c2f0@2
      swath clean --superseded

    Published files stay. So does a run that has not ended, or whose results a kept run uses; if it
    was named, the exit status is 1.

    With --superseded every run stays. Only those stored files go that the latest run of each
    workflow no longer uses. Runs are of one workflow if they have the same name, up to its @.
    """
    import json

    from swath.store.cleaning import Cleaning
    from swath.store.sizes import total
    from swath.store.superseded import Superseded
    from swath.store.turns import ended_ago

    if ([bool(names), older_than is not None, every_run].count(True) or int(superseded)) != 1:
        raise SwathError(
            "say which runs to remove, by one of: their names, --older-than, --all. "
            "Or give --superseded."
        )
    age = parse_flag("--older-than", older_than, parse_time)
    runs = open_runs(flags)
    chosen = [runs.find(name) for name in names] or runs.store.runs()
    runs.notice_endings()
    if age is not None:
        chosen = [run for run in chosen if ended_ago(runs.store, run, time.time()) > age]
    if superseded:  # a name without a number then stands for all the runs of its workflow
        chosen += (run for run in runs.store.runs() if run.stem in names)
    cleaning = (Superseded if superseded else Cleaning)(runs.store, set(chosen), time.time())
    if not dry_run:
        cleaning.carry_out()
    _, freed, linked = total(removal.extent for removal in cleaning.removals)
    removed = [run.exact for run in cleaning.removed]
    if as_json:
        kept = {run.exact: reason for run, reason in cleaning.kept.items()}
        data = {"removed": removed, "kept": kept, "bytes": freed, "linked_bytes": linked}
        click.echo(json.dumps(data, indent=2))
    else:
        verb = "would remove" if dry_run else "removed"
        for name, _, _, extent in cleaning.removals:
            size, files = extent.size + extent.linked, plural(extent.files, "file")
            if size or name in removed:
                what = f"from {name}" if superseded else name
                click.echo(f"{verb} {what}: {format_size(size)} in {files}")
        for run, reason in cleaning.kept.items():
            click.echo(f"kept {run.exact}: {reason}")
        rest = f"; {format_size(linked)} more has hard links elsewhere, which stay" * bool(linked)
        click.echo(f"{'would free' if dry_run else 'freed'} {format_size(freed)}{rest}")
    return int(bool(names and cleaning.kept))
