"""This module defines the commands that look at a run: `status`, `logs`, `report` and `debug`."""

import time
from typing import Any

import click

from swath.cli.completion import run_argument
from swath.cli.options import open_runs, setting_flags, task_flags
from swath.model.errors import SwathError, say
from swath.model.faults import explaining_faults
from swath.model.settings import WHERE_RUNS_ARE


@click.command("status", short_help="Show how far a run has got, or list the runs.")
@run_argument
@click.option("-a", "--all", "every_run", is_flag=True, help="List every run, with its size.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object; with --all, a list.")
@click.option("--tasks", type=click.Choice(["csv", "jsonl"]), help="Print a row for each task.")
@setting_flags(WHERE_RUNS_ARE)
def status_command(
    run: str | None, every_run: bool, as_json: bool, tasks: str | None, **flags: Any
) -> None:
    """Show how far a run has got; by default the latest.

    \b
      swath status
      swath status --all
      swath status --tasks csv pipeline-51c2f0 > tasks.csv
    """
    import json

    from swath.report.status import describe_runs, describe_status, runs_data, status_data
    from swath.store.overview import recall_overview, recall_overviews
    from swath.store.sizes import extents_of_runs

    if every_run and (run or tasks):
        raise SwathError("--all lists the runs, so it takes neither a run nor --tasks.")
    if tasks and as_json:
        raise SwathError("--tasks names its own format. For JSON, give --tasks jsonl alone.")
    runs = open_runs(flags)
    if tasks:
        from swath.report.tasks import write_csv, write_json_lines

        write = write_csv if tasks == "csv" else write_json_lines
        with open(1, "w", encoding="utf-8", newline="", closefd=False) as stdout:
            write(runs.history(runs.find(run)), stdout)
    elif every_run:
        overviews = recall_overviews(runs.store, runs.reader(runs.store.runs()))
        extents = extents_of_runs(runs.store, overviews)
        data = runs_data(overviews, extents)
        click.echo(json.dumps(data, indent=2) if as_json else describe_runs(overviews, extents))
    else:
        found = runs.find(run)
        overview = recall_overview(runs.store, found, runs.reader([found]))
        text = describe_status(overview, runs.configuration.flags_to_find_runs())
        click.echo(json.dumps(status_data(overview), indent=2) if as_json else text)


@click.command("logs", short_help="Print or follow the output of tasks.")
@run_argument
@task_flags
@click.option("--attempt", metavar="N", type=click.IntRange(1), help="Instead of each one's last.")
@click.option("--failed", is_flag=True, help="Only the tasks that failed.")
@click.option("-f", "--follow", is_flag=True, help="Go on printing until the run ends.")
@setting_flags(WHERE_RUNS_ARE)
def logs_command(
    run: str | None,
    task: str | None,
    process: str | None,
    attempt: int | None,
    failed: bool,
    follow: bool,
    **flags: Any,
) -> None:
    """Print the output of a run's tasks; by default the latest run's.

    \b
      swath logs --failed
      swath logs --task 'align[3]' --attempt 1
      swath logs --follow --process align
    """
    from swath.report.logs import LogPrinter
    from swath.report.selection import Selection

    selection, runs = Selection.parse(task, process), open_runs(flags)
    printer = LogPrinter(selection, attempt, failed)
    found = runs.find(run)
    if follow:
        printer.follow(runs.reader([found])(found), lambda: runs.reader([found])(found))
    else:
        printer.print_stored(runs.history(found))


@click.command("report", short_help="Write a web page about a run.")
@run_argument
@click.option("-o", "--output", metavar="FILE", default="report.html", show_default=True)
@setting_flags(WHERE_RUNS_ARE)
def report_command(run: str | None, output: str, **flags: Any) -> None:
    """Write a web page about a run; by default the latest.

    \b
      swath report -o report.html

    It has a timeline, the process graph, memory and time as requested and as used, failures by
    cause, and the load that the run caused. It needs no other file.
    """
    from swath.report.page.sections import render_page
    from swath.tables.opening import refuse_address

    refuse_address(output, "Give a path on this machine.")
    runs = open_runs(flags)
    found = runs.find(run)
    history = runs.reader([found])(found)
    page = render_page(history, time.time())
    with explaining_faults(f"cannot write {output}"), click.open_file(output, "wb") as file:
        file.write(page)
    if output != "-":
        say(f"the report on run {history.run} is in {output}")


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
