"""What a Python task reaches outside its values, and what must leave its key alone."""

import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

import swath
from swath import Channel, SwathError
from swath.flow.keys import tree_walk
from tests.support.bench import keys
from tests.support.random_projects import HEAD, in_another_process, only_task

pytestmark = pytest.mark.usefixtures("here")


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def workflow(top, body, parameter="x"):
    body = body.replace("; ", "\n    ")
    work = f"@swath.python\ndef work({parameter}):\n    {body}"
    return f"{HEAD}\n{top}\n{work}\ndef main(): return work(swath.Channel(['a']))"


def key():
    return in_another_process(only_task)[0]


DATA = "import places\nD = HERE / 'd'"
PLACES = """\
import pathlib
ROOT = pathlib.Path(__file__).parent
IN, OUT = ROOT / "in", ROOT / "out"
def look(): return read()
def read(): return IN.read_text()
def keep(): (OUT / "made").touch()
def summarise(): return [*OUT.iterdir()]
"""


@pytest.mark.parametrize(
    ("body", "edited", "counts"),
    [
        ("(D / x).write_text('')", "d/a", False),
        (
            "D.mkdir(exist_ok=True); out = D / f'{x}.txt'; out.touch(); return str(out)",
            "d/a.txt",
            False,
        ),
        ("print(x, file=open(D / 'log', 'a'))", "d/log", False),
        ("with (D / x).open(mode='wb') as file: file.write(b'')", "d/a", False),
        ("import shutil; shutil.copy('made', D)", "d/made", False),
        ("import shutil; shutil.copy(D / x, 'here')", "d/a", True),
        ("return open(D / 'a').read()", "d/a", True),
        ("return same(D)", "d/deep/down", True),
        ("(D / 'out').write_text((D / 'in').read_text())", "d/in", True),
        ("(D / 'out').write_text((D / 'in').read_text())", "d/out", False),
        ("(D / f'{x}.out').write_text((D / f'{x}.in').read_text())", "d/a.in", True),
        ("(D / f'{x}.out').write_text((D / f'{x}.in').read_text())", "d/a.out", False),
        ("(D / 'out').write_text(str([*D.iterdir()]))", "d/new", True),
        ("return (HERE / x).read_text()", "a", True),
        ("return [*HERE.glob('*.csv')]", "new.csv", True),
        ("return (HERE / 'table').read_text()", "other", False),
        ("return (HERE / 'table').read_text()", "table", True),
        ("import os; go = D / 'go.sh'; go.write_text(x); os.system(x)", "d/go.sh", False),
        ("return places.IN.read_text()", "in", True),
        ("return places.look()", "in", True),
        ("return places.look()", "out/made", False),
        ("places.keep()", "out/made", False),
    ],
)
def test_a_path_in_a_global_counts_unless_the_task_only_writes_there(body, edited, counts):
    write({"w.py": workflow(DATA, body), "places.py": PLACES, "d/old": ""})
    before = key()
    write({edited: "new"})
    assert (key() != before) == counts


def test_a_path_in_an_object_reaches_the_task_as_it_is_and_need_not_exist(here):
    @swath.python
    def fill(places):
        places["out"].mkdir(exist_ok=True)
        (places["out"] / "made").touch()
        return isinstance(places["out"], Path)

    channel = fill(places=defaultdict(list, out=here / "results"))
    assert [(each.results, each.reused) for each in (swath.run(channel), swath.run(channel))] == [
        ([True], 0),
        ([True], 1),
    ]


@pytest.mark.parametrize(
    ("body", "edited", "counts"),
    [
        ("importlib.import_module('json')", "other.py", False),
        ("importlib.import_module(f'models.{x}')", "other.py", False),
        ("importlib.import_module(f'models.{x}')", "shared.py", True),
        ("importlib.import_module('.' + x, 'models')", "models/a.py", True),
        ("from importlib import import_module as load; load(x)", "other.py", True),
        ("import registry; registry.load(x)", "models/a.py", True),
        ("import starred", "models/a.py", True),
        ("exec((HERE / x).read_text())", "other.py", True),
        ("runpy.run_path(HERE.parent / 'beside' / 'far.py')", "../beside/far.py", True),
        ("runpy.run_path(x)", "env/lib/installed.py", False),
        (
            "import subprocess; subprocess.run([sys.executable, '-m', 'models.a'])",
            "shared.py",
            True,
        ),
        ("x.eval()", "other.py", False),
        ("import subprocess; subprocess.run(['sh', HERE / 'bin' / 'go.sh'])", "bin/go.sh", True),
        (
            "import subprocess; subprocess.run(f'sh {HERE}/bin/go.sh', shell=True)",
            "bin/go.sh",
            True,
        ),
    ],
)
def test_code_that_is_found_as_the_task_runs_counts(body, edited, counts):
    write(
        {
            "w.py": workflow("", body),
            "models/__init__.py": "__all__ = ['a']",
            "models/a.py": "import shared",
            "starred.py": "from models import *",
            "registry.py": "def load(x): return __import__('models.' + x)",
            **dict.fromkeys(["shared.py", "other.py", "env/pyvenv.cfg", edited], ""),
        }
        | ({edited: "A = 0"})
    )
    before = key()
    write({edited: "A = 1", "w.py": workflow("UNUSED = 1", body)})
    assert (key() != before) == counts


@pytest.mark.parametrize(
    ("top", "body", "old", "new", "counts"),
    [
        ("class A:\n 'one'\n a: int = 1", "return A.a", "one", "two", False),
        ("class A:\n 'one'\n a: int = 1", "return A.a", "a: int", "a: float", False),
        ("import msgspec\nclass A: a: int", "msgspec.convert(x, A)", "a: int", "a: float", True),
        ("f = functools.lru_cache(typed=False)(same)", "f(x)", "=False", "=True", True),
        ("", "return isinstance(x, pathlib.Path)", "x: swath.File", "x: pathlib.Path", True),
        ("", "return x.read_text()", "x: swath.File", "x: pathlib.Path", False),
    ],
)
def test_a_detail_counts_where_code_can_see_it(top, body, old, new, counts):
    text = workflow(top, body, "x: swath.File")
    write({"w.py": text, "a": ""})
    before = key()
    write({"w.py": text.replace(old, new)})
    assert (key() != before) == counts


def test_a_module_of_processes_counts_whole_if_its_code_computes_names():
    steps = "import swath\nA = 1\ndef get(x): return {}\nwork = swath.python(lambda x: get(x))"
    write({"w.py": "import steps\ndef main(): return steps.work(x='A')"})
    for expression, counts in (("x", False), ("globals()[x]", True), ("eval(x)", True)):
        write({"steps.py": steps.format(expression)})
        before = key()
        write({"steps.py": steps.format(expression).replace("A = 1", "A = 2")})
        assert (key() != before) == counts


def test_the_workflows_function_counts_for_a_process_of_another_module():
    text = "import steps\ndef get(): return 1\ndef main(): return steps.work(x=get)"
    write({"w.py": text, "steps.py": "import swath\nwork = swath.python(lambda x: x())"})
    before = key()
    write({"w.py": text.replace("1", "2")})
    assert key() != before


class Node:
    def __init__(self, number, others):
        self.number, self.others = number, others


def layers(size, first=0):
    made = [Node(first, [])]
    for number in range(1, size):
        made.append(Node(number, made[-2:]))
    return made[-1]


def clique(size, first=0):
    made = [Node(number or first, set()) for number in range(size)]
    for each in made:
        each.others.update(made)
    return made[-1]


def nested_lists(size, first=0):
    made = [first]
    for _ in range(size):
        made = [made, made]
    return made


@swath.python
def takes(x): ...


@pytest.mark.parametrize("make", [layers, clique, nested_lists])
def test_a_graph_has_one_key_at_a_bounded_cost(make, monkeypatch):
    visits, add = [], tree_walk.TreeWalk._add_composite
    monkeypatch.setattr(
        tree_walk.TreeWalk, "_add_composite", lambda *given: visits.append(0) or add(*given)
    )
    one, same, other = keys(Channel([make(40), make(40), make(40, first=-1)]) | takes)
    assert one == same != other
    assert len(visits) < 300_000


def test_a_value_with_no_end_is_refused():
    class Endless:
        def __reduce__(self):
            return list, ([Endless()],)

    with pytest.raises(SwathError, match="nested too deeply"):
        keys(Channel([Endless()]) | takes)


def test_sharing_counts_for_code_that_can_tell():
    same = swath.python(lambda pair: pair[0] is pair[1])
    assert len(set(keys(Channel([[Node(1, [])] * 2, [Node(1, []), Node(1, [])]]) | same))) == 2


def test_sets_of_objects_have_one_key_under_any_hash_seed():
    top = """
class Node:
    def __init__(self, name): self.name, self.near = name, set()
NODES = {Node(str(n)) for n in range(30)}
for each in NODES: each.near |= NODES
VIEW = types.MappingProxyType({'a': {'x', 'y', 'z'}})
"""
    write({"w.py": workflow(top, "return NODES, VIEW, importlib.import_module(x), HERE")})
    script = "from tests.support.random_projects import only_task; print(only_task()[0])"
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[3])}
    command = [sys.executable, "-c", script.replace("print", "import sys; del sys.path[:2]; print")]
    found = {
        subprocess.check_output(command, env=environment | {"PYTHONHASHSEED": seed})
        for seed in "12"
    }
    assert len(found) == 1
