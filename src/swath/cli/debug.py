"""This module defines `swath debug`."""

from typing import Any

import click

from swath.cli.completion import run_argument
from swath.cli.options import open_runs, setting_flags, task_flags
from swath.model.errors import SwathError, say
from swath.model.settings import WHERE_RUNS_ARE


@click.command("debug", short_help="Rebuild one task, and run it here.")
@run_argument
@task_flags
@click.option("--shell", is_flag=True, help="Open a shell in its folder, and run nothing.")
@click.option("--pdb", is_flag=True, help="Stop a Python task in the debugger when it raises.")
@click.option("--into", metavar="FOLDER", help="Rebuild it here, and not in temporary space.")
@setting_flags(WHERE_RUNS_ARE)
def debug_command(
    run: str | None,
    task: str | None,
    process: str | None,
    shell: bool,
    pdb: bool,
    into: str | None,
    **flags: Any,
) -> int:
    """Rebuild one task and run it here; by default the latest run's first failure.

    \b
      swath debug
      swath debug --task 'align[3]' --shell
      swath debug --process summarise --pdb

    It gets its inputs, script, variables, setup and container, and its folder stays afterwards.
    The store is left as it is. With --host, all this happens on the login node.
    """
    from swath.api.debugging import choose_task, debug_on_host, rebuild
    from swath.model.tasks import Result
    from swath.report.selection import Selection
    from swath.report.text import task_name, what_happened
    from swath.tables.opening import refuse_address

    refuse_address(into or "", "Give --into a folder.")
    if shell and pdb:
        raise SwathError("give only one of --shell and --pdb.")
    selection, runs = Selection.parse(task, process), open_runs(flags)
    history = runs.history(runs.find(run))
    row = choose_task(history, selection)
    name = task_name(row.process, row.source_index)
    if row.result:
        say(f"in run {history.run}, {name} {what_happened(row.result)}")
    if runs.store.host:
        return debug_on_host(runs.configuration, history, row, into, shell=shell, pdb=pdb)
    ending = rebuild(history, row, into, pdb=pdb).use(say, shell=shell, pdb=pdb)
    if not ending:
        return 0
    say(f"here, {name} {what_happened(Result(ending.cause, ending.exit_code, 0, ending.message))}")
    return int(ending.cause is not None)
