"""This module has the flags that commands share. Those for settings come from `DEFINITIONS`."""

from collections.abc import Callable, Collection, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any, TypeVar

import click

from swath.model.errors import SwathError, explaining
from swath.model.settings import DEFINITIONS, Scope, parse_setting

if TYPE_CHECKING:
    from swath.api.runs import Runs
    from swath.model.configuration import Configuration

_Decorator = Callable[[Any], Any]
_T = TypeVar("_T")
# Many programs have these too, so after the command they are the command's, as in `'ls -l' -a`.
_COMMON_FLAGS = ("-a", "--arg-file", "-n", "--max-args", "-N", "-X", "--tag")


class OptionsFirst(click.Command):
    """This command takes options only before `words`, a user's command line and its values.

    An option typed after them would become one of them: `::: *.csv --dry-run` would really run.
    """

    allow_interspersed_args = False

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        typed = list(args)
        rest = super().parse_args(ctx, args)
        words = ctx.params.get("words") or ()
        if words and typed[-len(words) - 1 : -len(words)] != ["--"]:
            self._refuse_late_options(words)
        return rest

    def _refuse_late_options(self, words: Sequence[str]) -> None:
        flags = {flag for param in self.params for flag in (*param.opts, *param.secondary_opts)}
        flags.difference_update(_COMMON_FLAGS)
        in_values = False
        for word in words:
            in_values |= word.startswith(":::")
            flag = word.partition("=")[0] if word.startswith("--") else word[:2]
            # In `make -j 2` it is the program's, and among values -0 could well be one.
            is_ours = word.startswith("--") if in_values else " " in words[0]
            if is_ours and flag.startswith("-") and flag in flags:
                raise SwathError(
                    f"{flag} stands after the command, where options do not count. Move it before "
                    "the command. If it is meant for the command, put -- before the command."
                )


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def settings_in(*scopes: Scope) -> list[str]:
    return [name for name, each in DEFINITIONS.items() if each.flag and each.scope in scopes]


def setting_flags(names: Collection[str]) -> _Decorator:
    """Add --profile and a flag for each setting. The command passes `**flags` to `configure`."""
    flags = (
        click.option(
            *DEFINITIONS[name].short_flags,
            flag_of(name) if DEFINITIONS[name].metavar else f"{flag_of(name)}/--no-{name}",
            name,
            metavar=DEFINITIONS[name].metavar,
            is_flag=not DEFINITIONS[name].metavar,
            default=None,
            multiple=DEFINITIONS[name].combine is not None,
            help=DEFINITIONS[name].help,
            shell_complete=_backend_names if name == "on" else None,
        )
        for name in names
    )
    profile = click.option("--profile", metavar="NAME", help="Use [profile.NAME] of swath.toml.")
    return together(profile, *flags)


def together(*flags: _Decorator) -> _Decorator:
    """Return one decorator that adds all these flags, in the order of --help."""
    return lambda command: reduce(lambda inner, add: add(inner), reversed(flags), command)


def _backend_names(_context: click.Context, _option: click.Parameter, start: str) -> list[str]:
    from swath.backends.registry import names

    return sorted(name for name in names() if name.startswith(start))


# The flags of a command that picks tasks from a run.
task_flags = together(
    click.option(
        "--task", metavar="TASK", help="One task, by its index from 0 or its name: 3, 'align[3]'."
    ),
    click.option("--process", metavar="NAME", help="The tasks of this process."),
)

# The flags of a command that starts a run.
run_flags = together(
    click.option("--name", metavar="NAME", help="A name for the run and its jobs."),
    click.option("--dry-run", is_flag=True, help="Show what would run; change nothing."),
)

quiet_flag = click.option(
    "-q", "--quiet", is_flag=True, help="Show no progress, and no summary if all goes well."
)


def parse_flag(flag: str, text: str | None, parse: Callable[[str], _T]) -> _T | None:
    """Parse a flag's value, if it was given. A ValueError becomes a message that names the flag."""
    with explaining(flag):
        return None if text is None else parse(text)


def configure(flags: dict[str, Any], workflow: str = "") -> "Configuration":
    """Load the settings, with the flags that were given over those of the files."""
    from swath.api.config_files import load_configuration

    layer = {
        name: parse_setting(name, value, "/".join([*DEFINITIONS[name].short_flags, flag_of(name)]))
        for name, value in flags.items()
        if name != "profile" and value not in (None, ())
    }
    return load_configuration(layer, "a flag", flags["profile"], workflow)


def open_runs(flags: dict[str, Any]) -> "Runs":
    """Open the store that the flags and the files name."""
    from swath.api.runs import Runs

    return Runs(configure(flags))
