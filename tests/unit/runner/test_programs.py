"""A command gives the same with a shell and without."""

import os
import re
import shutil
import subprocess

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from swath.commands.template import CommandTemplate
from swath.model.errors import SwathError
from swath.runner.programs import Programs, words_of

BASH = [os.fsencode(shutil.which("bash")), b"-o", b"pipefail"]
ENVIRONMENT = {
    b"PATH": b"/nowhere:/usr/bin/:/bin",
    b"SWATH_INDEX": b"0",
    b"LANG": b"C.UTF-8",
    b"SHLVL": b"3",
    b"OLDPWD": b"/gone",
    b"PS1": b"prompt",
    b"odd-name": b"x",
    b"BASH_FUNC_tac%%": b"() { echo a function; }",
}
PROGRAMS = [
    "printenv",
    "/usr/bin/printf '%s|'",
    "/usr/bin/env",
    "echo",
    "tac",
    "absent",
    "{}",
    "A=b",
]
PIECES = st.sampled_from(
    [*re.split(" ", "{} {.} {#} {%} a é %s - = ~ * ; $A \\ # ''"), " ", "' {}'", '"{} b"', '""']
)
VALUES = st.text("a '\"$\\*~%=é\n{}-", max_size=5) | st.sampled_from(
    ["printenv", "if", "_", "SHLVL"]
)

programs = Programs(BASH, ENVIRONMENT)


def outcome(words, environment, path=None):
    done = subprocess.run(words, executable=path, env=environment, capture_output=True, input=b"")
    return done.returncode, done.stdout, done.stderr


@settings(max_examples=300)
@given(st.sampled_from(PROGRAMS), st.lists(PIECES, max_size=4), VALUES, st.integers(0, 9))
@example("/usr/bin/env", [], "-0", 1)
def test_whatever_starts_directly_gives_what_bash_would(program, pieces, value, index):
    try:
        _, text = CommandTemplate(f"{program} {''.join(pieces)}", 1, append=True).expand([value], 1)
    except SwathError:
        return
    ENVIRONMENT[b"SWATH_INDEX"] = b"%d" % index
    if start := programs.start_for(script := os.fsencode(text)):
        path, words, environment = start
        through_bash = outcome([*BASH, b"-c", script, b"bash"], ENVIRONMENT)
        assert outcome(words, environment, path) == through_bash


def test_a_program_and_its_values_need_no_shell():
    _, text = CommandTemplate("printenv 'a b' x{}", 1, append=True).expand(["it's"], 1)
    path, words, _ = programs.start_for(text.encode())
    assert (path, words) == (b"/usr/bin/printenv", [b"printenv", b"a b", b"xit's"])


@pytest.mark.parametrize(
    "script", ["echo a", "tac", "time ls", "absent", "A=b ls", "ls *", "ls >a", "ls $A"]
)
def test_all_else_is_left_to_bash(script):
    assert programs.start_for(script.encode()) is None


@pytest.mark.parametrize("name", ["BASH_ENV", "SHELLOPTS", "LC_ALL", "_swath1"])
def test_so_is_everything_where_bash_does_more_at_its_start(name):
    assert words_of(b"/bin/true")
    assert Programs(BASH, ENVIRONMENT | {name.encode(): b"errexit"}).start_for(b"/bin/true") is None
