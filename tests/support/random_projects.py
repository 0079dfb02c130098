"""Small random workflows, in which numbers reach one Python task by many roads.

A road wraps a value `{v}` in another, `{n}` being a name of its own, and says how a task gets the
first back from the second, `{x}`. A source is where a number `{k}` starts.
"""

import multiprocessing
import os
import pickle
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from swath.api.workflow_file import build_workflow
from swath.flow.channel import channel_of
from swath.formats import spec
from tests.support.bench import tasks_of

HEAD = """\
import collections, dataclasses, enum, functools, importlib, importlib.util, inspect
import pathlib, runpy, sys, types, typing
import swath
HERE = pathlib.Path(__file__).parent

def checked(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)
    return wrapper

def same(value):
    return value

def from_path(path):
    found = importlib.util.spec_from_file_location("loose", path)
    found.loader.exec_module(module := importlib.util.module_from_spec(found))
    return module
"""


class Piece(NamedTuple):
    lines: str  # that define `{n}`
    unwrap: str
    file: tuple[str, str] = ("", "")  # the name and text of one that it needs


def data(lines, unwrap):
    return Piece(lines, unwrap, ("data_{n}/value.txt", "{k}"))


def module(lines, unwrap, name="{n}_module.py"):
    return Piece(lines, unwrap, (name, "def get(): return {k}"))


SOURCES = {
    "number": Piece("{n} = {k}", "{x}"),
    "code": Piece("def {n}(): return {k}", "{x}()"),
    "docstring": Piece("def {n}(): '{k}'", "{x}.__doc__"),
    "class docstring": Piece("class {n}: '{k}'", "{x}.__doc__"),
    "name": Piece("def {n}_{k}(): pass\n{n} = {n}_{k}", "{x}.__name__"),
    "annotation": Piece("def {n}(a: '{k}'): pass", "str(inspect.signature({x}))"),
    "class annotation": Piece("class {n}: a: typing.Literal[{k}]", "typing.get_type_hints({x})"),
    "stars": Piece("def {n}({stars}args): return args", "{x}()"),
    "kind of set": Piece("{n} = {set}([1])", "type({x}).__name__"),
    "enum": Piece("class {n}(enum.Enum): A = {k}", "{x}.A.value"),
    "executed class": Piece("exec('class C: a = {k}', s := {{}})\n{n} = s['C']", "{x}.a"),
    "made module": Piece("{n} = types.ModuleType('{n}')\n{n}.a = {k}", "{x}.a"),
    "path": data("{n} = HERE / 'data_{n}/value.txt'", "{x}.read_text()"),
    "path as a key": data("{n} = {{HERE / 'data_{n}/value.txt': 1}}", "[*{x}][0].read_text()"),
    "path in a set": data("{n} = {{HERE / 'data_{n}/value.txt'}}", "[*{x}][0].read_text()"),
    "folder": data("{n} = HERE / 'data_{n}'", "(pathlib.Path({x}) / 'value.txt').read_text()"),
    "path made later": data("def {n}(): return (HERE / 'data_{n}/value.txt').read_text()", "{x}()"),
    "import": module("import {n}_module as {n}", "{x}.get()"),
    "from import": module("from {n}_module import get as {n}", "{x}()"),
    "late import": module("def {n}():\n import {n}_module\n return {n}_module", "{x}().get()"),
    "import by name": module("{n} = '{n}_module'", "importlib.import_module({x}).get()"),
    "import in a package": module(
        "{n} = 'a'", "importlib.import_module('{n}_package.' + {x}).get()", "{n}_package/a.py"
    ),
    "__import__": module("{n} = 0", "__import__('{n}_module').get()"),
    "run_path": module(
        "{n} = str(HERE / 'a-b/{n}.py')", "runpy.run_path({x})['get']()", "a-b/{n}.py"
    ),
    "import by path": module("{n} = str(HERE / '{n}-a.py')", "from_path({x}).get()", "{n}-a.py"),
    "imported by path": module("{n} = from_path(HERE / '{n}-a.py')", "{x}.get()", "{n}-a.py"),
    "edited sys.path": module(
        "def {n}():\n sys.path.append(f'{{HERE}}/lib')\n import {n}_a\n return {n}_a.get()",
        "{x}()",
        "lib/{n}_a.py",
    ),
}
ROADS = {
    "list": Piece("{n} = [0, {v}]", "{x}[1]"),
    "dict": Piece("{n} = {{'b': {v}, 'a': 0}}", "{x}['b']"),
    "shared": Piece("{n} = [[{v}]] * 3", "{x}[2][0]"),
    "cycle": Piece("{n} = [{v}]\n{n}.append({n})", "{x}[1][0]"),
    "graph": Piece("{n} = [{v}]\nfor _ in range(3): {n} = [{n}, {n}]", "{x}[0][1][0][0]"),
    "defaultdict": Piece("{n} = collections.defaultdict(list, a={v})", "{x}['a']"),
    "OrderedDict": Piece("{n} = collections.OrderedDict(a={v})", "{x}['a']"),
    "deque": Piece("{n} = collections.deque([{v}])", "{x}[0]"),
    "namespace": Piece("{n} = types.SimpleNamespace(a={v})", "{x}.a"),
    "named tuple": Piece("{n} = collections.namedtuple('T', 'a')({v})", "{x}.a"),
    "proxy": Piece("{n} = types.MappingProxyType({{'a': {v}}})", "{x}['a']"),
    "view": Piece("{n} = {{'a': {v}}}.values()", "[*{x}][0]"),
    "set with state": Piece("class S{n}(set): pass\n{n} = S{n}()\n{n}.a = {v}", "{x}.a"),
    "dict with state": Piece("class D{n}(dict): pass\n{n} = D{n}()\n{n}.a = {v}", "{x}.a"),
    "slots": Piece("class S{n}: __slots__ = ('a',)\n{n} = S{n}()\n{n}.a = {v}", "{x}.a"),
    "dataclass": Piece("@dataclasses.dataclass\nclass D{n}: a: int\n{n} = D{n}({v})", "{x}.a"),
    "field": Piece(
        "@dataclasses.dataclass\nclass {n}: a: int = dataclasses.field(metadata={{'m': {v}}})",
        "dataclasses.fields({x})[0].metadata['m']",
    ),
    "class attribute": Piece("class {n}: a = [{v}]", "{x}.a[0]"),
    "base class": Piece("class B{n}: a = [{v}]\nclass {n}(B{n}): pass", "{x}.a[0]"),
    "metaclass": Piece("class M{n}(type): a = [{v}]\nclass {n}(metaclass=M{n}): pass", "{x}.a[0]"),
    "property": Piece("class P{n}: a = property(lambda _: {v})\n{n} = P{n}()", "{x}.a"),
    "global": Piece("def {n}(): return {v}", "{x}()"),
    "closure": Piece("{n} = (lambda a: lambda: a)({v})", "{x}()"),
    "default": Piece("def {n}(a={v}): return a", "{x}()"),
    "function attribute": Piece("def {n}(): pass\n{n}.a = {v}", "{x}.a"),
    "decorated": Piece("@checked\ndef {n}(): return {v}", "{x}()"),
    "cached": Piece("@functools.cache\ndef {n}(): return {v}", "{x}()"),
    "partial": Piece("{n} = functools.partial(same, {v})", "{x}()"),
    "named partial": Piece(
        "{n} = functools.update_wrapper(functools.partial(same, {v}), same)", "{x}()"
    ),
    "decorating object": Piece(
        "class W{n}:\n def __call__(self): return self.a\n"
        "{n} = functools.update_wrapper(W{n}(), same)\n{n}.a = {v}",
        "{x}()",
    ),
    "decorated method": Piece(
        "class M{n}:\n @checked\n def get(self): return self.a\n"
        "m{n} = M{n}()\nm{n}.a = {v}\n{n} = m{n}.get",
        "{x}()",
    ),
}
WAYS_IN = ("global", "constant", "item", "default")


class Strand(NamedTuple):
    """One number's way to the task."""

    source: str
    roads: list[str]
    way_in: str
    number: int = 10


def random_strand(random):
    roads = random.choices(list(ROADS), k=random.randrange(4))
    return Strand(random.choice(list(SOURCES)), roads, random.choice(WAYS_IN))


def write_project(strands):
    """Into the current folder. Files that would be the same are left alone."""
    files, lines, results, given = {}, [HEAD], [], {way: [] for way in WAYS_IN}
    for s, strand in enumerate(strands):
        odd, result = strand.number % 2, "{x}"
        fields = {"k": strand.number, "stars": "**"[odd:], "set": "frozenset"[6 * odd :]}
        for p, piece in enumerate([SOURCES[strand.source], *map(ROADS.get, strand.roads)]):
            fields |= {"v": fields.get("n"), "n": f"n{s}_{p}"}
            lines.append(piece.lines.format(**fields))
            result = result.replace("{x}", piece.unwrap.format(**fields, x="{x}"))
            files[piece.file[0].format(**fields)] = piece.file[1].format(**fields)
        results.append(result.replace("{x}", fields["n"]))
        given[strand.way_in].append(fields["n"])
    pairs = {way: ", ".join(f"{name}={name}" for name in names) for way, names in given.items()}
    parameters = [*given["item"], *given["constant"], *filter(None, [pairs["default"]])]
    lines += [
        f"@swath.python\ndef work({', '.join(parameters)}): return str([{', '.join(results)}])",
        f"def main(): return work(swath.Channel([dict({pairs['item']})]), {pairs['constant']})",
    ]
    files["w.py"] = "\n".join(lines)
    for name, text in files.items():
        if name and not ((path := Path(name)).exists() and path.read_text() == text):
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)


def in_another_process(function, *arguments):
    """So that each run imports anew, and leaves nothing behind."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def only_task():
    """Return the key, the program and the body of the one task of `w.py`."""
    sys.dont_write_bytecode = True
    (end,) = build_workflow("w.py", "main", [])
    (task,) = tasks_of(channel_of(end))
    return task.key, task.process.program, task.full_spec()


def make_call(program, task, folder):
    sys.dont_write_bytecode = True
    sys.path.insert(0, os.getcwd())
    os.chdir(folder)
    task = spec.decode(task)
    for item in task.inputs:
        Path(item.name).parent.mkdir(exist_ok=True)
        os.symlink(item.path, item.name)
    succeeded, value, message = pickle.loads(program)(task.body)
    assert succeeded, message
    return pickle.loads(value)
