"""A mistake names its cause, the process and the user's own line."""

import os
import re
import threading
from pathlib import Path

import pytest

import swath
from swath import Channel, File, SwathError
from tests.support.bench import Bench


@swath.python
def one(x): ...


@swath.python
def two(x: int, y): ...


@swath.shell
def reads(file: File):
    return "cat $file"


def script(text, **settings):
    return swath.shell(**settings)(lambda x: text)


def closing_over(value):
    return swath.python(lambda x: value)


ROWS = Channel([{"k": 1, "v": 1}, {"k": 1, "v": 2}])
ROW = Channel([{"k": 1, "v": 3}])
N = Channel([1])

MISTAKES = {
    "unknown setting 'memroy'. Did you mean 'memory'": lambda: one.options(memroy="1G"),
    "one: 'store' holds for a whole run": lambda: one.options(store="here"),
    "one: memory: 4 is not a size": lambda: one.options(memory=4),
    "one: output cannot be 3": lambda: one.options(output=3),
    "'../x' is not inside the task's folder": lambda: one.options(output="../x"),
    "'a/../../b' is not inside": lambda: Channel(["a/../../b"]) | one.options(output="{x}"),
    "{z}, which is neither an argument nor": lambda: N | one.options(output="{z}"),
    "one: publish has no files": lambda: N | one.options(publish="out"),
    "'out.txt' is not a function": lambda: swath.shell("out.txt"),
    "filled by name, which *xs cannot": lambda: swath.python(lambda *xs: 0),
    "one: it has no parameter 'z'": lambda: one(N, z=1),
    "two: nothing gives 'y'": lambda: two(x=1),
    "two[0]: nothing gives 'y', as the item 1": lambda: N | two,
    "one[0]: no parameter is left": lambda: one(N, x=1),
    "no field for the parameter 'x'. Its fields are: k, v": lambda: ROWS | one,
    "cannot use 'ten' for x: it is not a whole number": lambda: two(Channel(["ten"]), y=1),
    "one: [1] is not a channel": lambda: [1] | one,
    "one: [2] is not a channel": lambda: one([2]),
    "|: 3 is not a process": lambda: N | 3,
    "map: one is a process": lambda: N.map(one),
    "'abc' is not a list": lambda: Channel("abc"),
    "a set has no order": lambda: Channel({1}),
    "matches '*.nothing'": lambda: Channel.from_glob("*.nothing"),
    "from_table: cannot read absent.csv": lambda: Channel.from_table("absent.csv"),
    "reads[0]: cannot use the input": lambda: Channel(["absent"]) | reads,
    "one[0]: x cannot be sent to the nodes": lambda: Channel([threading.Lock()]) | one,
    "the function cannot be sent": lambda: N | closing_over(threading.Lock()),
    "it returned None, which is not a script": lambda: N | script(None),
    "x cannot be a shell variable": lambda: Channel([object()]) | script("true"),
    'Write "${x[@]}"': lambda: N.collect() | script('cat "$x"'),
    "the channel for y has more than one item": lambda: two(N, y=ROWS),
    "the channel for y has no item": lambda: two(N, y=Channel([])),
    "the memory function takes 'size'": lambda: N | one.options(memory=lambda size: "1G"),
    "one[0]: the cpus function: 0.5 is not": lambda: N | one.options(cpus=lambda x: x / 2),
    "batch: 0 is not a whole number": lambda: N.batch(0),
    "flatten: 1 is not a list": lambda: N.flatten(),
    "no field 'key'": lambda: ROWS.group_by("key"),
    "the group k=1 has more items than its size": lambda: ROWS.group_by("k", size=1),
    "k=1 comes twice in the left": lambda: ROWS.join(Channel([]), "k"),
    "v=1 has no partner in the right": lambda: ROWS.join(ROW, "v"),
    "both items have the field 'v'": lambda: ROWS.product(ROW),
    "split_lines: the item 1 is not a file": lambda: N.split_lines(2),
    "map raised ZeroDivisionError: division by zero": lambda: N.map(lambda n: n / 0),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_is_named_with_its_line(here, words):
    build = MISTAKES[words]
    with pytest.raises(SwathError, match=re.escape(words)) as raised:
        bench = Bench(build())
        for task in bench.take():
            task.full_spec()
    assert f"test_mistakes.py, line {build.__code__.co_firstlineno}: " in str(raised.value)
    assert os.path.dirname(swath.__file__) not in str(raised.value)


@pytest.mark.parametrize(
    "text", ['echo "${x[@]}" ${#x[@]} ${x[0]} $xs', "awk '$x' # $x", r'echo "\$x"', "x=1; echo $x"]
)
def test_a_proper_use_of_a_list_is_not_refused(text):
    assert len(Bench(N.collect() | script(text)).take()) == 1


WORKFLOW = """\
import swath

@swath.shell
def step(n):
    return "true"

def main(n: int, flag: bool = False):
    step(swath.Channel([n]))
    return swath.Channel([n])

def forgets(): ...

def breaks():
    return {}["key"]
"""


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("w.py n=1", "w.py, line 8: step leads to nothing that main returns"),
        ("w.py", "w.py, line 7: main: it needs a value. Add: n=..."),
        ("w.py n=1 flog=1", "no parameter 'flog'. Did you mean 'flag'?"),
        ("w.py n=1.5", "cannot use '1.5' for n"),
        ("w.py 5", "as name=value, not as '5'"),
        ("w.py:forget", "Did you mean 'forgets'?"),
        ("w.py:forgets", "forgets returned None, which is not a channel"),
        ("w.py:breaks", "line 14, in breaks"),
        ("absent.py", "cannot read absent.py"),
        ("bad.py", "SyntaxError"),
    ],
)
def test_a_wrong_call_is_refused_and_leaves_nothing(here, words, message):
    from swath.cli.run import run_command

    Path("w.py").write_text(WORKFLOW)
    Path("bad.py").write_text("def main(:\n")
    with pytest.raises(SwathError, match=re.escape(message)) as raised:
        run_command.main(words.split(), standalone_mode=False)
    assert os.path.dirname(swath.__file__) not in str(raised.value)
    assert not Path(".swath").exists()
