"""This module defines the commands for detached runs: `swath submit`, `wait` and `cancel`."""

import sys
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import click

from swath.cli import options
from swath.cli.completion import runs_argument
from swath.cli.values import ValueFlags, value_flags
from swath.model.errors import SwathError, say
from swath.model.settings import WHERE_RUNS_ARE, Scope
from swath.model.units import parse_time, plural

if TYPE_CHECKING:
    from swath.api.runs import Runs
    from swath.store.history import History

_TIMED_OUT = 124  # as timeout(1) has it


@click.command(
    "submit", cls=options.OptionsFirst, short_help="Queue a command for each value, and return."
)
@click.argument("words", nargs=-1, metavar="COMMAND... [::: VALUE...]...")
@value_flags
@click.option(
    "--after", metavar="RUN", multiple=True, help="Start once this run, or job:ID, has succeeded."
)
@click.option(
    "--after-each", metavar="RUN", multiple=True, help="Start task i once its task i has succeeded."
)
@click.option(
    "--after-any", metavar="RUN", multiple=True, help="Start once it has ended, however it did."
)
@click.option("--resume", is_flag=True, help="Queue only the tasks that have not succeeded.")
@options.run_flags
@options.setting_flags(options.settings_in(Scope.RUN, Scope.TASKS, Scope.COMMANDS))
def submit_command(
    words: tuple[str, ...],
    after: tuple[str, ...],
    after_each: tuple[str, ...],
    after_any: tuple[str, ...],
    resume: bool,
    name: str | None,
    dry_run: bool,
    **flags: Any,
) -> None:
    """Queue a command for each value, print the run's name, and return.

    \b
      a=$(swath submit --on slurm 'tar xf grid.tar')
      b=$(swath submit --on slurm --after $a --count 1000 'simulate {}')
      c=$(swath submit --on slurm --after-each $b --count 1000 'score {}')
      swath wait $c

    Values and placeholders are as for swath map, but standard input is read only with `:::: -`.
    With no values the command runs once. What depends on a failure is cancelled.
    """
    from swath.api.detached import CheckedRun
    from swath.api.session import open_site
    from swath.commands.map.values import split_words
    from swath.report.ending import describe_preview

    given = ValueFlags.taken_from(flags)
    configuration = options.configure(flags)
    command, sources = split_words(words)
    if len(after_each) > 1:
        raise SwathError("--after-each takes one run. Give the others with --after.")
    values = None
    if sources or given.name_a_source:
        values = given.read(command, sources)
    elif not command or given.null or given.regroups:
        raise SwathError(
            "there is nothing to submit. Give a command, and any values after ::: or with "
            "--count or --table. To read them from standard input, end with: :::: -"
        )
    partner = after_each[0] if after_each else None
    site = open_site(configuration)
    values = values and given.regroup(values, site)
    submission = CheckedRun(
        configuration, site, command, values, after, partner, after_any, name, resume=resume
    )
    if reused := len(submission.launch.reused):
        say(f"{plural(reused, 'task')} succeeded earlier, and will not run again.")
    if dry_run:
        sys.stdout.buffer.write(describe_preview(submission.preview()))
        return
    run = submission.queue()
    arrays = submission.launch.cut.arrays
    tasks = plural(sum(len(group) for groups in arrays for group in groups), "task")
    if cancel_reason := submission.predecessors.cancel_reason:
        say(f"run {run.name} is cancelled already, since {cancel_reason}.")
    elif reused and not arrays:
        say(f"run {run.name} has nothing left to queue.")
    elif not values and "{}" in command:
        say(f"run {run.name} has no values, so it runs once and its {{}} stays as it is.")
    else:
        say(f"run {run.name} is queued: {tasks} in {plural(len(arrays), 'array')}.")
    click.echo(run.name)


@click.command("wait", short_help="Wait for runs to end.")
@runs_argument
@click.option("--timeout", metavar="TIME", help="Give up after this long, with exit status 124.")
@options.quiet_flag
@options.setting_flags([*WHERE_RUNS_ARE, "on", "poll"])
def wait_command(names: tuple[str, ...], timeout: str | None, quiet: bool, **flags: Any) -> int:
    """Wait for runs to end; by default the latest.

    \b
      swath wait --timeout 2h $a $b

    The exit status is 1 if any task was cancelled, or failed and was not ignored. Ctrl-C ends
    only the waiting. job:12345 names a job that swath did not submit, on the scheduler of --on.
    """
    from swath.driver.detached.dependencies import JOB_PREFIX
    from swath.model.jobs import Fate
    from swath.report.watching import showing_progress

    seconds = options.parse_flag("--timeout", timeout, parse_time)
    runs = options.open_runs(flags)
    jobs = [name.removeprefix(JOB_PREFIX) for name in names if name.startswith(JOB_PREFIX)]
    own = [runs.find(name) for name in names if not name.startswith(JOB_PREFIX)]
    own = list(dict.fromkeys(own)) if names else [runs.find(None)]
    try:
        with nullcontext() if quiet else showing_progress() as offer:
            histories, fates = runs.wait(own, jobs, seconds, offer)
    except TimeoutError as error:
        say(f"gave up after {timeout}; {error}.")
        return _TIMED_OUT
    all_well = _tell_endings(histories, runs, quiet=quiet)
    for job, fate in fates.items():
        how = "ended, and the scheduler does not say how" if fate is Fate.UNKNOWN else fate.value
        if not (quiet and fate is Fate.SUCCEEDED):
            say(f"{JOB_PREFIX}{job} {how}.")
    return 0 if all_well and set(fates.values()) <= {Fate.SUCCEEDED} else 1


@click.command("cancel", short_help="Cancel runs, and all that needs their success.")
@runs_argument
@click.option(
    "--task", "tasks", metavar="TASK", multiple=True, help="Only this task: 3, or 'align[3]'."
)
@options.setting_flags(WHERE_RUNS_ARE)
def cancel_command(names: tuple[str, ...], tasks: tuple[str, ...], **flags: Any) -> None:
    """Cancel runs and all that needs their success; by default the latest.

    \b
      swath cancel simulate-4be01c
      swath cancel pipeline-51c2f0 --task 'align[3]'

    It also stops a run that has a driver, or has lost one. It returns when the jobs are gone.
    With --task, the run's driver ends that task, queued or running, and the others go on.
    """
    if tasks and len(names) > 1:
        raise SwathError("--task goes with one run. Repeat --task for several of its tasks.")
    runs = options.open_runs(flags)
    if tasks:
        _cancel_tasks(runs, names[0] if names else None, tasks)
        return
    cancelled: set[object] = set()
    for run in [runs.find(name) for name in names or [None]]:
        histories = runs.cancel(run)
        cancelled.update(history.run for history in histories)
        if run not in cancelled:
            say(f"run {run} had already ended.")
        _tell_endings(histories, runs)


def _cancel_tasks(runs: "Runs", name: str | None, tasks: tuple[str, ...]) -> None:
    from swath.report.selection import Selection
    from swath.report.text import task_name

    selections = [Selection.parse(task, None) for task in tasks]
    run = runs.find(name)
    for row in runs.cancel_tasks(run, selections):
        word = row.state.word
        how = "is cancelled" if word == "cancelled" else f"had already ended: {word}"
        say(f"{task_name(row.process, row.source_index)} of run {run} {how}.")


def _tell_endings(histories: "list[History]", runs: "Runs", *, quiet: bool = False) -> bool:
    """Say how each run ended, and return whether all went well."""
    from swath.report.ending import describe_ending
    from swath.report.text import one_line, task_name, what_happened
    from swath.report.verdicts import summarise, unsuccessful

    summaries = [summarise(history, str(history.run)) for history in histories]
    for history, summary in zip(histories, summaries, strict=True):
        if quiet and summary.ok:
            continue
        lines = [describe_ending(summary, runs.configuration.flags_to_find_runs())]
        if history.end and history.end.reason:
            lines.append(f"  {one_line(history.end.reason)}")
        for each in unsuccessful(history):
            if each.result.cause == "cancelled" and each.result.message:
                name = task_name(each.process, each.index)
                lines.append(f"  {name} {what_happened(each.result)}")
                break
        say("\n".join(lines))
    return all(summary.ok for summary in summaries)
