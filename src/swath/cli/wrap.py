"""This module defines `swath wrap`."""

from typing import Any

import click

from swath.cli import options
from swath.model.errors import SwathError
from swath.model.settings import Scope

_NOT_FOR_JOBS = ("host", "nodes", "checkpoint", "check")
_SETTINGS = [n for n in options.settings_in(Scope.RUN, Scope.TASKS) if n not in _NOT_FOR_JOBS]


@click.command(
    "wrap",
    short_help="Run the jobs of a program that calls sbatch.",
    context_settings={"allow_interspersed_args": False},
)
@click.argument("command", nargs=-1, metavar="-- COMMAND...")
@click.option("--resume", is_flag=True, help="Take over live jobs, and repeat none that succeeded.")
@click.option("--name", metavar="NAME", help="A name for the run and its jobs.")
@options.quiet_flag
@options.setting_flags(_SETTINGS)
def wrap_command(
    command: tuple[str, ...], resume: bool, name: str | None, quiet: bool, **flags: Any
) -> int:
    """Run a command, and send the jobs that it submits with sbatch as a few arrays.

    \b
      swath wrap --on slurm -- nextflow run main.nf -profile slurm
      swath wrap --on htcondor -- python sweep_with_submitit.py
      swath wrap -- ./submit_all.sh

    The command finds look-alikes of sbatch, squeue, sacct and scancel on its PATH. When it exits,
    swath waits for its jobs. Settings such as --memory hold for jobs that do not name their own.
    """
    from swath.api.wrapping import wrap

    if not (command or resume):
        raise SwathError("give a command, as in: swath wrap -- ./submit_all.sh")
    return wrap(command, options.configure(flags), name, resume=resume, quiet=quiet)
