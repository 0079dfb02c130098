"""Flags that several commands share. Those for settings come from their one definition."""

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, TypeVar

import click

from swath.model.settings import DEFINITIONS, Scope, parse_setting

if TYPE_CHECKING:
    from swath.model.configuration import Configuration

_F = TypeVar("_F", bound=Callable[..., Any])


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def settings_in(*scopes: Scope) -> list[str]:
    return [name for name, each in DEFINITIONS.items() if each.flag and each.scope in scopes]


def setting_flags(names: Collection[str]) -> Callable[[_F], _F]:
    """Adds --profile too. The command passes its `**flags` on to `configure`."""

    def add(command: _F) -> _F:
        for name in reversed(list(names)):
            definition = DEFINITIONS[name]
            command = click.option(
                *definition.short_flags,
                flag_of(name),
                name,
                metavar=definition.metavar,
                multiple=definition.combine is not None,
                help=definition.help,
            )(command)
        return click.option("--profile", metavar="NAME", help="Use [profile.NAME] of swath.toml.")(
            command
        )

    return add


def run_flags(command: _F) -> _F:
    """For every command that starts a run."""
    command = click.option(
        "--dry-run", is_flag=True, help="Show the first submission; change nothing."
    )(command)
    return click.option("--name", metavar="NAME", help="A name for the run and its jobs.")(command)


def configure(flags: dict[str, Any]) -> "Configuration":
    from swath.api.config_files import load_configuration

    layer = {
        name: parse_setting(name, value, flag_of(name))
        for name, value in flags.items()
        if name != "profile" and value not in (None, ())
    }
    return load_configuration(layer, "a flag", flags["profile"])
