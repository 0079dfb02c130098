"""This module defines `swath why`."""

import os
import sys
from typing import Any

import click

from swath.cli.options import configure, setting_flags
from swath.model.faults import explaining_faults
from swath.model.settings import WHERE_RUNS_ARE

_EARLY = (
    "The release of swath that published it did not record by which task. "
    "Run the workflow again: it reuses its results, and records that."
)
_REMOVED = "Its run has been removed from the store, or is damaged. Nothing more is known."
_CUT = "Only {} tasks of a process and inputs of a task are shown. --json gives them all."


@click.command("why", short_help="Trace a published file back to your own files.")
@click.argument("file", type=click.Path(readable=False))
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@setting_flags(WHERE_RUNS_ARE)
def why_command(file: str, as_json: bool, **flags: Any) -> None:
    """Show which tasks made a file that a workflow published, back to your own files.

    \b
      swath why results/calls.vcf
      swath why --json results/calls.vcf

    Each task comes with its run, script, inputs, container or environment, host and time.
    It also says whether the file has changed since it was published.
    """
    from swath.api.places import open_place
    from swath.api.publications import find_publication
    from swath.report.why import MOST_SHOWN, Answer, describe_why, write_json
    from swath.store.project import project_of
    from swath.store.tracing import Tracer

    store = open_place(configure(flags)).store
    project = project_of(store)
    tracer = Tracer(store, project, None if as_json else MOST_SHOWN)
    with explaining_faults(f"cannot look at {file}"):
        found = find_publication(store, project, file)
        maker = found.maker
        outputs = tracer.outputs_of(maker.record) if maker else []
        change = found.change(next((e for e in outputs if maker and e.name == maker.name), None))
    folder = found.output if found.output != found.place else None
    gap = "" if outputs else _REMOVED if maker else _EARLY
    tasks = tracer.trace(maker.record) if maker else ()
    answer = Answer(found.place, folder, found.process, change, tasks, gap, store.names())
    if as_json:
        write_json(answer, sys.stdout)
        return
    answer = answer._replace(tasks=list(tasks))
    if not tracer.is_whole:
        answer = answer._replace(gap=_CUT.format(MOST_SHOWN))
    click.echo(os.fsencode(describe_why(answer)))
