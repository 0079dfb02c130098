"""This module defines `swath map`."""

import gc
import os
from typing import Any

import click

from swath.cli import options
from swath.cli.values import ValueFlags, value_flags
from swath.model.settings import Scope


@click.command("map", cls=options.OptionsFirst, short_help="Run a command for each value.")
@click.argument("words", nargs=-1, metavar="[COMMAND]... [::: VALUE...]...")
@value_flags
@click.option(
    "-k", "--keep-order/--unordered", default=None, help="Print in input order, or as tasks finish."
)
@click.option("--tag", is_flag=True, help="Print each line after its task's values and a tab.")
@click.option("--line-buffer", "--lb", is_flag=True, help="Print lines while the tasks run.")
@click.option("--resume", is_flag=True, help="Skip what has succeeded, and take over live jobs.")
@options.quiet_flag
@options.run_flags
@options.setting_flags(options.settings_in(Scope.RUN, Scope.TASKS, Scope.COMMANDS))
def map_command(
    words: tuple[str, ...],
    keep_order: bool | None,
    tag: bool,
    line_buffer: bool,
    resume: bool,
    quiet: bool,
    name: str | None,
    dry_run: bool,
    **flags: Any,
) -> int:
    """Run a command for each value, and print the outputs in order.

    \b
      swath map 'gzip -k {}' ::: *.csv
      swath map --memory 4G --table samples.csv 'align {reads} > {sample}.sam'
      swath map --on slurm < commands.txt

    Options come before the command. Values follow ::: or come from files after ::::, and otherwise
    from standard input. Several sources give every combination; :::+ and ::::+ pair with the one
    before.

    \b
      {}    the value              {#}     the task's number, from 1
      {.}   without its ending     {2}     the second source's value
      {/}   without its folder     {2/.}   that, without folder or ending
      {/.}  without either         {name}  a column of the table
      {//}  its folder             {%}     the task's slot, from 1
      {{x}} a literal {x}
    """
    from swath.api.session import Work, open_site
    from swath.cli.running import run_to_end, show_dry_run
    from swath.commands.map.source import MapSource
    from swath.commands.map.values import split_words

    given = ValueFlags.taken_from(flags)
    configuration = options.configure(flags)
    command, sources = split_words(words)
    values = given.read(command, sources)
    site = open_site(configuration)
    source = MapSource(
        command,
        given.regroup(values, site),
        configuration,
        site.folder,
        resume=resume,
        ordered=not line_buffer if keep_order is None else keep_order,
        tags=tag,
        follows_output=line_buffer,
        files=site.files_to_send,
        project=site.project,
    )
    word = os.path.basename(command.split()[0]) if command else "commands"
    work = Work(f"map {command}".strip(), word, os.fsencode(f"map {command}"), name, adopt=resume)
    if dry_run:
        return show_dry_run(site, source, work)
    try:
        return run_to_end(configuration, site, source, work, source.print_the_rest, quiet=quiet)
    finally:
        # Skips the search for cycles at exit. Only here: workflows need it to close their files.
        gc.freeze()
