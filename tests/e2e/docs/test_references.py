"""docs/settings.md and docs/commands.md say what the code does."""

import csv
import re
import tomllib
from pathlib import Path

import pytest

from swath.backends.base import BackendOptions
from swath.backends.registry import open_backend
from swath.cli.map import map_command
from swath.commands.map import values
from swath.commands.template import CommandTemplate
from swath.model.configuration import Configuration
from swath.model.settings import DEFINITIONS, Scope, Settings, parse_setting
from swath.model.units import format_size
from swath.tables import reading, workbook

DOCS = Path(__file__).parents[3] / "docs"
SETTINGS = (DOCS / "settings.md").read_text(encoding="utf-8")
COMMANDS = (DOCS / "commands.md").read_text(encoding="utf-8")


def rows(page, heading):
    """Of the table under a heading, less its header."""
    section = page.partition(f"# {heading}\n")[2].partition("\n#")[0]
    lines = [line for line in section.splitlines() if line.startswith("|")][2:]
    assert lines
    return [[cell.strip().replace("`", "") for cell in line.split("|")[1:-1]] for line in lines]


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)
    assert found
    return found


@pytest.mark.parametrize(
    ("heading", "scope"),
    [
        ("For a whole run", Scope.RUN),
        ("For tasks", Scope.TASKS),
        ("For commands", Scope.COMMANDS),
        ("For workflows", Scope.WORKFLOW),
    ],
)
def test_every_setting_is_listed_with_its_default(heading, scope):
    listed = {name: default for name, default, _ in rows(SETTINGS, heading)}
    assert set(listed) == {name for name, each in DEFINITIONS.items() if each.scope is scope}
    for name, default in listed.items():
        actual = getattr(Settings(), name)
        if default:
            assert parse_setting(name, default, name) == actual, name
        else:
            assert not actual or actual == (None,), name


def test_the_settings_of_every_backend_are_listed():
    listed = {name for name, _ in rows(SETTINGS, "For a backend")}
    assert listed == set(BackendOptions.__struct_fields__)


def test_the_examples_of_units_are_accepted():
    for kind, examples, _ in rows(SETTINGS, "Units"):
        name = {"Size": "memory", "Time": "time", "Rate": "submit_rate"}[kind]
        assert all(parse_setting(name, example, kind) for example in examples.split(", "))


def test_the_example_files_are_accepted():
    documents = [("example", tomllib.loads(block)) for block in blocks(SETTINGS, "toml")]
    configuration = Configuration.from_documents(documents, "cluster")
    assert open_backend(configuration.settings.on, configuration.backends).options.python
    assert len(configuration.rules) == 2


def test_every_option_of_map_is_listed():
    own = [param for param in map_command.params if param.name not in (*DEFINITIONS, "words")]
    flags = {flag for param in own for flag in (*param.opts, *param.secondary_opts)}
    table = " ".join(cell for row in rows(COMMANDS, "Commands") for cell in row)
    assert set(re.findall(r"(?<!\S)-[\w-]+", table)) == flags


def test_the_placeholders_give_what_their_table_says():
    for placeholder, _, result in rows(COMMANDS, "Placeholders"):
        if result:
            assert (
                CommandTemplate(placeholder, 1, append=False).expand(["data/a.txt"], 1)[0] == result
            )


def test_the_limits_are_the_real_ones():
    actual = [
        *map(format_size, (values.LONGEST_VALUE_BYTES, values.LARGEST_LIST_BYTES)),
        f"{values.MOST_REPEATED_VALUES:,}",
        f"{values.MOST_TASKS:,}",
        format_size(reading.LARGEST_BYTES),
        f"{workbook.MOST_CELLS:,}",
        f"{csv.field_size_limit():,}",
    ]
    stated = [re.match(r"[\d,]+( .B)?", most)[0] for _, most in rows(COMMANDS, "Limits")]
    assert stated == actual
