"""This module defines `swath doctor`."""

from typing import Any

import click

from swath.cli.options import configure, setting_flags, settings_in
from swath.model.settings import Scope


@click.command("doctor", short_help="Check this site's scheduler and the settings.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@setting_flags([*settings_in(Scope.RUN, Scope.TASKS), "scratch"])
def doctor_command(as_json: bool, **flags: Any) -> int:
    """Show the schedulers here, their limits, and the settings in force.

    \b
      swath doctor --on slurm

    With --on, one tiny job also checks that a node sees the store, and has a usable Python and
    scratch.
    """
    import json

    from swath.api.doctor import examine
    from swath.report.doctor import describe_findings

    findings = examine(configure(flags), with_job=flags["on"] is not None)
    click.echo(json.dumps(findings, indent=2) if as_json else describe_findings(findings))
    if findings["problem"]:
        return 2
    return 1 if findings["job"] and not findings["job"]["ok"] else 0
