"""This module is the `swath` command, and the one place where errors become exit statuses."""

import gc
import os
import signal
import sys
from contextlib import suppress
from importlib import import_module

import click

from swath.cli import completion
from swath.model.errors import ReaderGone, SwathError
from swath.model.faults import explaining_faults

_WRONG_CALL = 2
_OBJECTS_PER_COLLECTION = 50_000  # Python's own few hundred cost a tenth of a short run
_MODULES = {  # of the commands, in the order of --help
    "map": "map",
    "chunk": "chunk",
    "run": "run",
    "wrap": "wrap",
    "submit": "detached",
    "wait": "detached",
    "cancel": "detached",
    "status": "looking",
    "logs": "looking",
    "why": "why",
    "debug": "looking",
    "report": "looking",
    "clean": "clean",
    "doctor": "doctor",
    "completion": "completion",
}


class _Commands(click.Group):
    """This group loads only the command that is called, so each costs the others nothing."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # A wrong name loads them all, for click to suggest the nearest.
        for name in [cmd_name] if cmd_name in _MODULES else _MODULES:
            module = import_module(f"swath.cli.{_MODULES[name]}")
            self.add_command(getattr(module, f"{name}_command"))
        return super().get_command(ctx, cmd_name)


@click.group(
    cls=_Commands,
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
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    try:
        with explaining_faults():
            return _run_command()
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.ClickException as error:
        with suppress(OSError):
            error.show()
        return _WRONG_CALL
    except SwathError as error:
        with suppress(OSError):
            click.echo(f"swath: {error}", err=True)
        return _WRONG_CALL
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except (BrokenPipeError, ReaderGone):
        return 128 + signal.SIGPIPE
    finally:
        _drop_unwritable_output()


def _run_command() -> int:
    # After `>&-` a journal would get that descriptor, and the tasks' output with it.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stdout = sys.stdout or open(1, "w", closefd=False)  # noqa: SIM115
    sys.stderr = sys.stderr or open(2, "w", errors="replace", closefd=False)  # noqa: SIM115
    if request := os.environ.get(completion.VARIABLE):
        completion.complete(swath, request)
        return 0
    try:
        with swath.make_context("swath", sys.argv[1:]) as context:
            return int(swath.invoke(context) or 0)
    finally:
        with explaining_faults("cannot write to standard output"), suppress(ValueError):
            sys.stdout.flush()  # a workflow may have closed it


def _drop_unwritable_output() -> None:
    """Close a stream that cannot be flushed, or Python would complain and change the status."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except (OSError, ValueError):
            with suppress(OSError):
                stream.close()
