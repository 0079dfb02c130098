"""What changes a task's key, and what does not."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import swath
from swath import Channel
from swath.api.workflow_file import build_workflow
from swath.flow.channel import channel_of
from tests.support.bench import keys, tasks_of

PROJECT = {
    "w.py": """\
import dataclasses, enum, functools, logging, re
import swath
import helper
from package.inner import tool

SCALE = {"factor": 2, "names": {"a", "b", "c"}, "pattern": re.compile("x+")}
UNUSED = 1
log = logging.getLogger("w")

class Mode(enum.Enum):
    FAST = "fast"

@dataclasses.dataclass
class Options:
    depth: int = 3
    def deeper(self):
        return self.depth + 1

def near(x):
    log.info("called")
    return near(x - 1) if x else SCALE["factor"] in {1, "one", "uno"}

@swath.python(memory="1G")
def local(x, options=Options(), mode=Mode.FAST):
    return near(x)

@swath.python
def helped(x):
    return helper.value(x)

@swath.python
def packaged(x):
    return tool(x)

@swath.python
def lazy(x):
    import late
    return late.VALUE

@swath.shell(env={"A": "1"}, setup="module load a", check="true", output="out", cpus=1)
def script(x, data: swath.File):
    return "cp $data out"

def main():
    items = swath.Channel([1])
    return [items | p for p in (local, helped, packaged, lazy)] + [script(items, data="data")]
""",
    "helper.py": "import deep\n\ndef value(x):\n    return deep.BASE + x\n",
    "deep.py": "BASE = 10\n",
    "late.py": "raise ImportError('only on the nodes')\nVALUE = 1\n",
    "package/__init__.py": "",
    "package/inner.py": "from .sibling import STEP\n\ndef tool(x):\n    return x + STEP\n",
    "package/sibling.py": "STEP = 1\n",
    "data/member.txt": "one",
}


@pytest.fixture
def project(here, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for name, text in PROJECT.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)


def project_keys():
    try:
        tasks = [
            task for end in build_workflow("w.py", "main", []) for task in tasks_of(channel_of(end))
        ]
    finally:
        for name in ("helper", "deep", "package", "package.inner", "package.sibling"):
            sys.modules.pop(name, None)
    return {task.process.name: task.key for task in tasks}


@pytest.mark.parametrize(
    ("file", "old", "new", "changed"),
    [
        ("w.py", "import swath\n", "import swath\n\n# moved down\n", ""),
        ("w.py", 'memory="1G"', 'memory="2G", retries=3', ""),
        ("w.py", "cpus=1", "cpus=2, publish='results'", ""),
        ("w.py", "UNUSED = 1", "UNUSED = 2", ""),
        ("helper.py", "import deep", "import deep  # a comment", ""),
        ("w.py", '"factor": 2', '"factor": 3', "local"),
        ("w.py", "x - 1", "x - 2", "local"),
        ("w.py", "x+", "y+", "local"),
        ("w.py", "depth + 1", "depth + 2", "local"),
        ("w.py", "int = 3", "int = 4", "local"),
        ("w.py", '"fast"', '"quick"', "local"),
        ("helper.py", "+ x", "- x", "helped"),
        ("deep.py", "10", "11", "helped"),
        ("package/sibling.py", "1", "2", "packaged"),
        ("late.py", "= 1", "= 2", "lazy"),
        ("w.py", "cp $", "cp -r $", "script"),
        ("w.py", '"A": "1"', '"A": "2"', "script"),
        ("w.py", "load a", "load b", "script"),
        ("w.py", 'check="true"', 'check="test -s out"', "script"),
        ("w.py", 'output="out"', 'output=["out"]', "script"),
        ("data/member.txt", "one", "three", "script"),
    ],
)
def test_an_edit_changes_exactly_the_keys_that_depend_on_it(project, file, old, new, changed):
    before = project_keys()
    assert old in PROJECT[file]
    Path(file).write_text(PROJECT[file].replace(old, new))
    assert [name for name, key in project_keys().items() if key != before[name]] == changed.split()


def test_keys_are_the_same_in_another_interpreter(project):
    script = "from tests.unit.flow.test_keys import project_keys; print(project_keys())"
    variables = {"PYTHONHASHSEED": "7", "PYTHONPATH": str(Path(__file__).parents[3])}
    printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ | variables)
    assert printed.decode().strip() == str(project_keys())


@swath.python
def takes(x): ...


def test_values_that_only_look_alike_have_different_keys():
    values = [1, 1.0, True, "1", b"1", [1], (1,), {1}, [[1]], ["a", "b"], ["ab"], 10**5000, None]
    assert len(set(keys(Channel(values) | takes))) == len(values)


def test_equal_values_have_one_key_however_they_are_shared():
    word, cycle = "a" * 50, []
    cycle.append(cycle)
    shared, apart = keys(Channel([[word, word, cycle], [word, "".join(word), cycle]]) | takes)
    assert shared == apart


def test_a_folder_counts_by_what_its_links_lead_to(here):
    for name in ("input", "elsewhere"):
        (here / name).mkdir()
    (here / "input/linked").symlink_to(here / "elsewhere")
    (here / "elsewhere/back").symlink_to(here / "input")
    (here / "elsewhere/data").touch()
    channel = Channel([here / "input"]) | takes
    before = keys(channel)
    assert keys(channel) == before
    os.utime(here / "elsewhere/data", (1, 1))
    assert keys(channel) != before


def test_a_link_within_a_folder_counts_by_where_it_leads(here):
    link, found = here / "input/wanted", []
    for name in ("v1", "v2"):
        (here / "input" / name).mkdir(parents=True)
        (here / "input" / name / "data").write_text(name)
    for name in ("v1", "v2", "v1"):
        link.symlink_to(name)
        found.append(keys(Channel([here / "input"]) | takes))
        link.unlink()
    assert found[0] == found[2] != found[1]


def test_a_store_within_a_folder_does_not_count(here):
    channel = Channel([here]) | takes
    before = keys(channel)
    assert not (here / ".swath").exists()
    swath.run(channel)
    assert (here / ".swath").is_dir()
    assert keys(channel) == before


def test_a_file_counts_by_its_time_and_is_looked_at_once(here, monkeypatch):
    paths = [here / f"{n}.txt" for n in range(200)]
    for path in paths:
        path.touch()
    channel = Channel(paths * 3) | takes
    before = keys(channel)
    os.utime(paths[5], (1, 1))
    looks, threads, stat = [], set(), os.stat

    def counting(path, **options):
        if str(path).endswith(".txt"):
            looks.append(path)
            threads.add(threading.get_ident())
        return stat(path, **options)

    monkeypatch.setattr(os, "stat", counting)
    assert [n for n, key in enumerate(keys(channel)) if key != before[n]] == [5, 205, 405]
    assert len(looks) == 200
    assert len(threads) <= 8
