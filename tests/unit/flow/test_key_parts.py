"""Two keys are compared part by part, which tells why a task runs again."""

import sys
from pathlib import Path

import pytest

from swath.api.workflow_file import build_workflow
from swath.flow.channel import channel_of
from swath.flow.keys.parts import key_of
from swath.model.origins import unpack
from swath.model.tasks import make_key
from tests.support.bench import Bench

PROJECT = {
    "w.py": """\
import importlib, pathlib, swath

TABLE = pathlib.Path("table.txt").absolute()

@swath.python(memory="1G", env={"A": "$OUTER"}, setup="true")
def call(x, y, shared):
    return x + 1, TABLE.read_text(), importlib.import_module("helper")

@swath.shell(output="{n}.out", check="true")
def script(n, data: swath.File, options, reference: swath.File):
    return "bash $PROJECT/tool.sh $data ${options[a]}"

def main():
    item = {"n": 1, "data": "data.txt", "options": {"a": 1, "b": 2}}
    return [
        call(swath.Channel([{"x": 1, "y": [2]}]), shared="s"),
        script(swath.Channel([item]), reference="reference.txt"),
    ]
""",
    "helper.py": "VALUE = 1\n",
    "tool.sh": "echo one\n",
    "table.txt": "one",
    "data.txt": "one",
    "other.txt": "one",
    "reference.txt": "one",
}


@pytest.fixture(autouse=True)
def project(here, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("OUTER", "one")
    monkeypatch.setenv("PROJECT", str(here))
    for name, text in PROJECT.items():
        Path(name).write_text(text)


def keys_and_parts():
    bench = Bench(*map(channel_of, build_workflow("w.py", "main", [])))
    return {task.process.name: (task.key, recorded_parts(bench, task)) for task in bench.take()}


def recorded_parts(bench, task):
    origins, parts = bench.source.origins([task]), set()
    for origin in unpack(origins.shared) + unpack(origins.tasks):
        parts.update(origin.parts.items())
        parts.update((f"input {each.name}", each.digest) for each in origin.inputs)
    return parts


def changes(before, after):
    found = {name: sorted(dict(before[name][1] ^ after[name][1])) for name in before}
    for name, parts in found.items():
        assert bool(parts) == (before[name][0] != after[name][0])
    return {name: parts for name, parts in found.items() if parts}


@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [
        ("w.py", '"1G"', '"2G"', {}),
        ("w.py", '"a": 1, "b": 2', '"b": 2, "a": 1', {}),
        ("w.py", "x + 1", "x + 2", {"call": ["code"]}),
        ("w.py", '"x": 1', '"x": 2', {"call": ["argument x"]}),
        ("w.py", '1, "y": [2]', '2, "y": [3]', {"call": ["argument x", "argument y"]}),
        ("w.py", 'shared="s"', 'shared="t"', {"call": ["argument shared"]}),
        ("w.py", 'setup="true"', 'setup="false"', {"call": ["setting setup"]}),
        ("helper.py", "1", "2", {"call": ["modules"]}),
        ("table.txt", "one", "three", {"call": ["held paths"]}),
        ("w.py", "bash ", "sh ", {"script": ["script"]}),
        ("w.py", 'check="true"', 'check="false"', {"script": ["setting check"]}),
        ("w.py", '"n": 1', '"n": 2', {"script": ["argument n", "outputs"]}),
        ("w.py", '"a": 1, "b": 2', '"b": 3, "a": 1', {"script": ["argument options"]}),
        ("data.txt", "one", "three", {"script": ["input data.txt"]}),
        ("reference.txt", "one", "three", {"script": ["input reference.txt"]}),
        (
            "w.py",
            "data.txt",
            "other.txt",
            {"script": ["argument data", "input data.txt", "input other.txt"]},
        ),
    ],
)
def test_an_edit_is_named_by_the_parts_that_it_changes(file, old, new, expected):
    before = keys_and_parts()
    assert old in PROJECT[file]
    Path(file).write_text(PROJECT[file].replace(old, new))
    assert changes(before, keys_and_parts()) == expected


def test_a_script_of_the_project_and_the_callers_variables_are_parts(monkeypatch):
    before = keys_and_parts()
    Path("tool.sh").write_text("echo two\n")
    monkeypatch.setenv("OUTER", "two")
    assert changes(before, keys_and_parts()) == {
        "call": ["variables in env"],
        "script": ["script tool.sh"],
    }


def test_names_and_empty_parts_are_not_hashed():
    parts = {"process": [b"p"], "arguments": [b"ab"]}
    assert key_of(parts) == key_of(parts | {"new": []}) == make_key(b"p", b"ab")
