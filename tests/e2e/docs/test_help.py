import shlex

import click
import pytest

from swath.cli.main import swath


@pytest.mark.parametrize("name", swath.list_commands(click.Context(swath)))
def test_every_command_has_an_example(name):
    examples = swath.get_command(click.Context(swath), name).help.partition("\b")[2]
    assert f"swath {name}" in examples


def test_no_summary_is_cut_short():
    listing = swath.get_help(click.Context(swath, terminal_width=78)).partition("Commands:\n")[2]
    assert len(listing.splitlines()) == len(swath.list_commands(click.Context(swath)))
    assert "..." not in listing


def test_the_version_is_printed(user):
    assert user.swath("--version").stdout.startswith(b"swath, version ")


def test_a_short_run_loads_no_view(user):
    words = ("-X", "importtime", "-m", "swath", "map", "--quiet", "true", ":::", "1")
    loaded = {line.split()[-1] for line in user.run(user.python, *words).stderr.splitlines()}
    assert "swath.driver.loop" in loaded
    assert not loaded & {"swath.report.progress", "swath.report.status", "swath.store.history"}
    assert not loaded & {"dataclasses", "platformdirs", "psutil", "sqlite3", "swath.flow"}


def test_bash_completes_commands_options_runs_and_files(troubled, tmp_path):
    program = tmp_path / "swath"
    program.write_text(f'#!/bin/sh\nexec {shlex.quote(troubled.python)} -m swath "$@"\n')
    program.chmod(0o755)
    script = f"""
        PATH={tmp_path}:$PATH; eval "$(swath completion bash)"
        compopt() {{ COMPREPLY=("$2"); }}
        tab() {{
            COMPREPLY=() COMP_WORDS=(swath "$@") COMP_CWORD=$#
            _swath_completion swath; echo "${{COMPREPLY[*]}}"
        }}
        tab rep; tab logs --fo; tab status tr; tab map --on s; tab map gzip ::: ref
    """
    offers = troubled.run("bash", "-c", script).lines
    assert offers == ["report", "--follow", "trouble", "sge slurm", "default"]
