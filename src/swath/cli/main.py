"""The `swath` command, and the one place where errors become messages and exit statuses."""

import os
import signal
import sys

import click

from swath.cli import completion
from swath.cli.chunk import chunk_command
from swath.cli.clean import clean_command
from swath.cli.debug import debug_command
from swath.cli.detached import cancel_command, submit_command, wait_command
from swath.cli.doctor import doctor_command
from swath.cli.looking import logs_command, report_command, status_command
from swath.cli.map import map_command
from swath.cli.run import run_command
from swath.model.errors import SwathError

_WRONG_CALL = 2


@click.group(
    commands=[
        map_command,
        chunk_command,
        run_command,
        submit_command,
        wait_command,
        cancel_command,
        status_command,
        logs_command,
        debug_command,
        report_command,
        clean_command,
        doctor_command,
        completion.completion_command,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="swath")
def swath() -> None:
    """Run very many tasks as a few job arrays, on a cluster or on this machine.

    \b
      swath map 'gzip -k {}' ::: *.csv
      swath map --on slurm --memory 4G --table samples.csv 'align {reads} > {sample}.sam'
      swath run pipeline.py --on slurm
      swath status

    Each command has examples of its own, as in: swath map --help
    """


def main() -> int:
    # After `>&-` a journal would get that descriptor, and the tasks' output with it.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    try:
        if request := os.environ.get(completion.VARIABLE):
            completion.complete(swath, request)
            return 0
        with swath.make_context("swath", sys.argv[1:]) as context:
            return int(swath.invoke(context) or 0)
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.ClickException as error:
        error.show()
        return _WRONG_CALL
    except SwathError as error:
        click.echo(f"swath: {error}", err=True)
        return _WRONG_CALL
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python complains again on its way out
        return 128 + signal.SIGPIPE
