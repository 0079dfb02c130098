"""The types of the settings agree with their definitions, and a type checker applies them."""

import inspect
import re
import subprocess
import sys
import typing
from collections.abc import Callable
from pathlib import Path

import pytest

import swath
from swath.model import keywords
from swath.model.settings import DEFINITIONS, Scope, parse_layer

# Every setting, in each form of value that it takes.
RIGHT = {
    "on": ['"slurm"'],
    "host": ['"login"'],
    "store": ['"store"', 'Path("store")'],
    "max_jobs": ["2", '"2"'],
    "max_running": ["2"],
    "submit_rate": ['"10/min"'],
    "poll": ['"5s"', "timedelta(seconds=5)"],
    "on_end": ['"true"'],
    "cpus": ["2", '"2,4"', '[2, "4"]', "(2, 4)", "lambda attempt: attempt"],
    "memory": ['"4G"', '["2G", "8G"]', "lambda: None"],
    "time": ['"1h"', '["1h", timedelta(hours=2)]', "lambda: None"],
    "disk": ['"4G"', '("2G", "8G")', "lambda: None"],
    "gpus": ["1", '"a100:2"', "lambda: 1"],
    "nodes": ["2", "lambda: 2"],
    "queue": ['"long"', "7", '["short", "long"]', "lambda: None"],
    "account": ['"lab"', "1234", "lambda: None"],
    "priority": ["-1", "lambda: 1"],
    "cluster_options": ['"-x a"', '["-x", "a"]'],
    "array": ["2"],
    "group": ["2", '"auto"'],
    "pack": ["2", '"node"'],
    "linger": ['"2m"', "timedelta(seconds=5)"],
    "max_cpus": ["2"],
    "max_memory": ['"4G"'],
    "max_time": ['"1h"'],
    "retries": ["0"],
    "grace": ['"2m"', "timedelta(seconds=5)"],
    "checkpoint": ["True"],
    "check": ['"true"', 'Path("check.sh")', "bool"],
    "on_error": ['"stop"'],
    "container": ['"debian"', 'Path("a.sif")'],
    "container_options": ['"--nv"', '["--nv"]'],
    "container_engine": ['"podman"'],
    "conda": ['"jq"', 'Path("environment.yml")'],
    "env": ['{"A": "a", "B": 1, "C": 0.5, "D": Path("d")}', '"A=a"', '["A=a", "B=b"]'],
    "setup": ['"true"', '["true", "true"]'],
    "scratch": ["False", '"/tmp"', 'Path("/tmp")'],
    "output": ['"a"', '["*.txt"]', '{"a": swath.optional("a"), "b": swath.STDOUT}'],
    "publish": ['"out"', 'Path("out")', "lambda item, name: name"],
    "publish_mode": ['"link"'],
    "temporary": ["True"],
    "cache": ["False", '"false"', '"content"'],
    "label": ['"big"'],
    "echo": ["True"],
    "stage_in": ['"a"', '[Path("a"), "b"]'],
    "stage_out": ['"a"'],
}
HEAD = """\
from datetime import timedelta
from pathlib import Path
from typing import Any
import swath
def script() -> str: return "true"
process, channel = swath.shell(script), swath.Channel([1])
given: dict[str, Any] = {}
"""
PROCESS = {Scope.TASKS, Scope.WORKFLOW}
COMMAND = {Scope.RUN, Scope.TASKS, Scope.COMMANDS}


def names_in(scopes):
    return {name for name, each in DEFINITIONS.items() if each.scope in scopes}


CALL = names_in({Scope.TASKS}) | {"cache", "echo"}
CALLS = {
    "swath.shell(": (swath.shell, names_in(PROCESS) | {"on"}),
    "swath.python(script, ": (swath.python, names_in(PROCESS) | {"on"}),
    "process.options(": (swath.Process.options, names_in(PROCESS) | {"on"}),
    "swath.run(channel, ": (swath.run, names_in({Scope.RUN, *PROCESS})),
    "swath.Executor(": (swath.Executor.__init__, names_in({Scope.RUN}) | CALL),
    "swath.submit('true', ": (swath.submit, names_in(COMMAND)),
    "swath.attach(": (swath.attach, names_in(COMMAND)),
}


@pytest.mark.parametrize("scope", Scope)
def test_each_scope_has_the_types_of_its_settings(scope):
    types = typing.get_type_hints(getattr(keywords, f"{scope.name.title()}Scope"))
    assert types.keys() == names_in({scope})
    for name, kind in types.items():
        origins = set(map(typing.get_origin, typing.get_args(kind)))
        assert (Callable in origins) == (
            DEFINITIONS[name].resource or name in ("check", "publish")
        ), name


@pytest.mark.parametrize(("function", "names"), CALLS.values(), ids=CALLS)
def test_each_call_names_the_settings_that_it_takes(function, names):
    (settings,) = typing.get_args(typing.get_type_hints(inspect.unwrap(function))["settings"])
    assert settings.__optional_keys__ == names
    assert not settings.__required_keys__


def test_the_right_values_work_at_run_time():
    scope = {}
    exec(HEAD, scope)
    assert RIGHT.keys() == DEFINITIONS.keys()
    for name, values in RIGHT.items():
        for value in values:
            assert name in parse_layer({name: eval(value, scope)}, "here")
    given = {"cpus": 2, "memory": None}
    assert scope["process"].options(**given).name == "script"


def test_mypy_passes_right_settings_and_rejects_wrong_ones(tmp_path):
    right = [
        f"{call}{name}={value})"
        for call, (_, names) in CALLS.items()
        for name in sorted(names)
        for value in (*RIGHT[name], "None")
    ]
    right += (f"{call}**given)" for call in CALLS)
    right += "swath.shell(**given)(script).name", "swath.python(cpus=2)(script).name"
    wrong = [f"{call}{each})" for call in CALLS for each in ('memroy="4G"', "memory=4")]
    wrong += 'swath.shell(store="here")', 'swath.Executor(publish="out")'
    lines = [*HEAD.splitlines(), *right, *wrong]
    (tmp_path / "uses.py").write_text("\n".join(lines))
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "uses.py"],
        cwd=tmp_path,
        env={"MYPYPATH": str(Path(swath.__file__).parents[1])},
        capture_output=True,
        text=True,
    )
    numbers = set(map(int, re.findall(r"^uses\.py:(\d+): error", done.stdout, re.M)))
    assert [lines[n - 1] for n in sorted(numbers)] == wrong, done.stdout + done.stderr
