"""This module has the flags by which `map` and `submit` take their values."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from swath.cli.options import parse_flag, together
from swath.model.errors import SwathError
from swath.model.units import parse_count

if TYPE_CHECKING:
    from swath.commands.map.values import Values
    from swath.sites.base import Site

value_flags = together(
    click.option(
        "--table", metavar="FILE", help="Take values from a CSV, TSV, .xlsx or .ods sheet."
    ),
    click.option("--count", "number", metavar="N", help="Take the values 0 to N-1."),
    click.option(
        "-a", "--arg-file", "files", metavar="FILE", multiple=True, help="Take a file's lines."
    ),
    click.option(
        "-0", "--null", is_flag=True, help="Values in files and pipes end in NUL, not newline."
    ),
    click.option("--colsep", metavar="PATTERN", help="Split each value into {1}, {2} and so on."),
    click.option("-n", "--max-args", metavar="N", help="Give each task N values."),
    click.option("-N", "max_words", metavar="N", help="Likewise, and repeat the word around {}."),
    click.option("-X", "fills", is_flag=True, help="As -N, with as many values as fit."),
)


class ValueFlags(NamedTuple):
    """These are the `value_flags` as they were typed."""

    table: str | None
    number: str | None
    files: Sequence[str]
    null: bool
    colsep: str | None
    max_args: str | None
    max_words: str | None
    fills: bool

    @classmethod
    def taken_from(cls, flags: dict[str, Any]) -> "ValueFlags":
        return cls(*map(flags.pop, cls._fields))

    @property
    def name_a_source(self) -> bool:
        return bool(self.files) or (self.table, self.number) != (None, None)

    def read(self, command: str, sources: Sequence[str]) -> "Values":
        """Return the values that the flags and the words from the first ::: on give."""
        from swath.commands.map.values import choose_values

        if self.table is not None and self.regroups:
            raise SwathError(
                "--table gives each task one row, so it cannot go with --colsep, -n, -N or -X. "
                "To read the file by lines, give it with -a."
            )
        if None not in (self.max_args, self.max_words):
            raise SwathError("give only one of -n and -N.")
        words = [word for path in self.files for word in ("::::", path)]
        return choose_values(command, [*words, *sources], self.table, self.number, self.null)

    def regroup(self, values: "Values", site: "Site") -> "Values":
        """Split and join the values as the flags say."""
        if not self.regroups:
            return values
        from swath.commands.map import regrouping
        from swath.commands.template import Spread

        if self.colsep is not None:
            values = regrouping.in_columns(values, self.colsep)
        for flag, text in (("-n", self.max_args), ("-N", self.max_words)):
            if (count := parse_flag(flag, text, partial(parse_count, least=0))) is not None:
                spread = Spread.WORDS if self.fills or flag == "-N" else Spread.VALUES
                return regrouping.in_batches(values, count, spread)
        if not self.fills:
            return values
        cores = site.limits.machine.cpus if site.limits.machine else 1
        return regrouping.in_full_batches(values, site.settings.max_running or cores)

    @property
    def regroups(self) -> bool:
        return self.fills or (self.colsep, self.max_args, self.max_words) != (None, None, None)
