"""The commands that look at a run: `swath status` and `swath logs`."""

import sys
from typing import TYPE_CHECKING, Any

import click

from swath.cli.options import WHERE_RUNS_ARE, configure, setting_flags

if TYPE_CHECKING:
    from swath.store.history import History


@click.command("status")
@click.argument("run", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@setting_flags(WHERE_RUNS_ARE)
def status_command(run: str | None, as_json: bool, **flags: Any) -> None:
    """Show how far a run has got; by default the latest."""
    import json

    from swath.report.status import describe_status, status_data

    history = _open(run, flags)
    click.echo(json.dumps(status_data(history), indent=2) if as_json else describe_status(history))


@click.command("logs")
@click.argument("run", required=False)
@click.option("--task", metavar="INDEX", type=int, help="Only this task, counting from 0.")
@click.option("--failed", is_flag=True, help="Only the tasks that failed.")
@setting_flags(WHERE_RUNS_ARE)
def logs_command(run: str | None, task: int | None, failed: bool, **flags: Any) -> None:
    """Print the stored output of a run's tasks; by default the latest run's."""
    from swath.report.logs import write_logs

    write_logs(_open(run, flags), sys.stdout.buffer, sys.stderr.buffer, index=task, failed=failed)


def _open(name: str | None, flags: dict[str, Any]) -> "History":
    from swath.api.runs import Runs

    runs = Runs(configure(flags))
    return runs.history(runs.find(name))
