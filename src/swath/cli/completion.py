"""This module defines `swath completion`, and answers the shell when Tab is pressed."""

from contextlib import suppress
from typing import TYPE_CHECKING

import click

from swath.model.errors import SwathError

if TYPE_CHECKING:
    from click.shell_completion import ShellComplete

VARIABLE = "_SWATH_COMPLETE"  # the shell sets it to ask, as in bash_complete
_SHELLS = ("bash", "zsh", "fish")


@click.command("completion", short_help="Print a script for Tab completion.")
@click.argument("shell", type=click.Choice(_SHELLS))
@click.pass_context
def completion_command(context: click.Context, shell: str) -> None:
    """Print what lets a shell complete commands, options and the names of runs.

    \b
      eval "$(swath completion bash)"     in ~/.bashrc; likewise for zsh
      swath completion fish | source      in ~/.config/fish/config.fish
    """
    click.echo(_completer(context.find_root().command, shell).source())


def complete(command: click.Command, request: str) -> None:
    """Print the completions. Where swath has none to offer, the shell goes on offering files."""
    from click.shell_completion import CompletionItem

    completer = _completer(command, request.partition("_")[0])
    words, start = completer.get_completion_args()
    items = completer.get_completions(words, start) or [CompletionItem(start, type="file")]
    click.echo("\n".join(map(completer.format_completion, items)))


def run_names(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    """Complete a run's name, but only from a folder here, since Tab must not wait for a network."""
    from swath.cli.options import configure
    from swath.model.settings import WHERE_RUNS_ARE, expand_here
    from swath.store.layout import Store
    from swath.store.volumes.folder import Folder

    with suppress(SwathError):
        flags = {name: context.params.get(name) for name in (*WHERE_RUNS_ARE, "profile")}
        settings = configure(flags).settings
        runs = {} if settings.host else Store(Folder(expand_here("store", settings.store))).names()
        return [name for name in runs.values() if name.startswith(start)]
    return []


run_argument = click.argument("run", required=False, shell_complete=run_names)
runs_argument = click.argument("names", nargs=-1, metavar="[RUN]...", shell_complete=run_names)


def _completer(command: click.Command, shell: str) -> "ShellComplete":
    from click.shell_completion import get_completion_class

    if not (kind := get_completion_class(shell)):
        raise SwathError(f"{VARIABLE} names no shell that swath knows. Unset it.")
    return kind(command, {}, "swath", VARIABLE)
