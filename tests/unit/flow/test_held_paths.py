"""Which files count through a path that is no input, and what tasks may write without a rerun."""

import os
from pathlib import Path

import pytest

import swath
from swath import Channel
from tests.support.bench import Bench, keys
from tests.unit.flow.test_reach import key, workflow, write

pytestmark = pytest.mark.usefixtures("here")

TOP = """\
import dataclasses, logging, os, shutil, subprocess, config, places
D, REF, START = HERE / 'd', HERE / 'ref.fa', HERE / 'genome'
@dataclasses.dataclass
class Options:
    out: pathlib.Path
    k: int = 1
OPTIONS = Options(D)
def keep(text, path): path.write_text(text)
def save(path): return path.read_text()
"""
FILES = {
    "places.py": """\
import pathlib, types
ROOT, NAME = pathlib.Path(__file__).parent, "table"
DEEP = {"a": [types.SimpleNamespace(fa=ROOT / "ref.fa")]}
def out(name): return ROOT / "d" / name
def named(): return (ROOT / NAME).read_text()
""",
    "config.py": """\
import pathlib, time
def read(): return (pathlib.Path(__file__).parent / "value").read_text()
VALUE, OTHER = read(), 1
BEGAN = time.time()
""",
    **dict.fromkeys(["value", "d/a.txt", "d/b.txt", "ref.fa", "tools/a.py"], ""),
}


@pytest.mark.parametrize(
    ("body", "edited", "counts"),
    [
        ("return (HERE / 'd/{}.txt'.format(x)).read_text()", "d/a.txt", True),
        ("return (HERE / ('d/%s.txt' % x)).read_text()", "d/a.txt", True),
        ("return (HERE / f'fold{len(x)}').read_text()", "fold1", True),
        ("return (HERE / f'{x}{len(x)}').read_text()", "a1", True),
        ("return (HERE / str(len(x)) / 'in').read_text()", "1/in", True),
        ("return (HERE / 'in').read_text(), f'{x}s'", "results", False),
        ("return same(f'{START}.' + x)", "genome.a", True),
        ("return same(START)", "genome.1.bt2", True),
        ("return same(START)", "genomes", False),
        ("return (REF.parent / 'other').read_text()", "other", True),
        ("return open(f'{REF}.fai').read()", "ref.fa.fai", True),
        ("shutil.copy(dst='here', src=REF)", "ref.fa", True),
        ("shutil.copy(src='here', dst=REF)", "ref.fa", False),
        ("(D / 'out').write_text((REF if x else D)\n    .read_text())", "ref.fa", True),
        ("return (D / f'{x}.txt').read_text()", "d/a.txt", True),
        ("return (D / f'{x}.txt').read_text()", "d/b.txt", False),
        ("name = x + '.txt'; return open(os.path.join(D, name)).read()", "d/b.txt", False),
        ("x = 'b'; return (D / f'{x}.txt').read_text()", "d/b.txt", True),
        ("return (D / f'{x.upper()}.txt').read_text()", "d/b.txt", True),
        (
            "(D / f'o_{x * 2}.txt').write_text((D / f'{x * 2}.txt').read_text())",
            "d/o_aa.txt",
            False,
        ),
        ("(D / f'{x * 2}.txt').write_text((D / f'i_{x * 2}.txt').read_text())", "d/i_aa.txt", True),
        ("(D / f'{x}.txt').touch(); return (D / f'{x}.txt').read_text()", "d/a.txt", False),
        ("p = D / 'a.txt'; same(open(p)); p = D / 'out'; p.touch()", "d/a.txt", True),
        ("p = D / x * 2; p.touch(); return {'path': str(p)}", "d/aa", False),
        ("keep(x, D / x)", "d/a", False),
        ("keep(path=D / x, text=x)", "d/a", False),
        ("return save(D / x)", "d/a", True),
        ("places.out(x).touch()", "d/a", False),
        ("return places.out(x).read_text()", "d/a", True),
        ("logging.basicConfig(filename=REF)", "ref.fa", False),
        ("return OPTIONS.k", "d/a", False),
        ("return getattr(OPTIONS, x)", "d/a", True),
        ("return OPTIONS.__dict__[x]", "d/a", True),
        ("return places.DEEP[x][0].fa.read_text()", "ref.fa", True),
        ("return places.named()", "table", True),
        ("return config.VALUE", "value", True),
        ("return config.BEGAN", "value", False),
        ("print(sys.path[0])", "tools/a.py", False),
        ("sys.path[:0] = [x]", "tools/a.py", True),
        ("sys.path += [x]", "tools/a.py", True),
        ("subprocess.run(['python', f'{os.getcwd()}/tools/{x}.py'])", "tools/a.py", True),
        ("subprocess.run(['python', os.path.join(x, 'tools', x + '.py')])", "tools/a.py", True),
    ],
)
def test_what_a_function_reads_through_a_held_path_counts(body, edited, counts):
    write({"w.py": workflow(TOP, body), **FILES})
    before = key()
    write({edited: "new"})
    assert (key() != before) == counts


@pytest.mark.parametrize(
    ("script", "edited", "counts"),
    [
        ("cat @/ref.fa", "ref.fa", True),
        ("tool --reference=@/ref.fa", "ref.fa", True),
        ("bwa mem @/ref", "ref.fa", True),
        ("cd @; cat ref.fa", "ref.fa", True),
        ("cd @; cat ref.fa", "other", False),
        ("ls @/d", "d/new", True),
        ("cat @/d/$n.txt", "d/1.txt", True),
        ("cat @/d/$n.txt", "d/2.txt", False),
        ("cat @/d/*.txt > @/d/all.txt", "d/2.txt", True),
        ("cat @/d/*.txt > @/d/all.txt", "d/all.txt", False),
        ("out=@/d; tool >> $out/log; wc $out/log", "d/log", False),
        ("tool --outdir=@/d", "d/new", False),
        ("cp a.sql @/d 2>&1; psql -f @/d/a.sql", "d/a.sql", False),
        ("echo > @/d/$n.sh; bash @/d/${n}.sh", "d/2.sh", False),
        ("true # cat @/ref.fa", "ref.fa", False),
        ("awk -f @/tally", "tally", True),
        ("make -C @", "Makefile", True),
        ("for s in @/d/{a,b}.sh; do bash $s; done", "d/b.sh", True),
    ],
)
def test_so_does_what_a_script_reads_through_one(here, script, edited, counts):
    write(dict.fromkeys(["ref.fa", "d/1.txt", edited], ""))
    channel = swath.shell(lambda n: script.replace("@", str(here)))(n=1)
    before = keys(channel)
    write({edited: "new"})
    assert (keys(channel) != before) == counts


def test_a_path_is_looked_at_after_the_task_upstream_has_written_it(here):
    write({"made/0": "", "made/1": ""})
    made = here / "made"

    @swath.python
    def train(n, rate):
        (made / str(n)).write_text(rate)
        return n

    @swath.python
    def judge(n):
        return "".join(path.read_text() for path in made.glob(str(n)))

    runs = [swath.run(train(Channel([0, 1]), rate=rate) | judge) for rate in ("a", "a", "bb")]
    assert [each.results for each in runs] == [["a", "a"], ["a", "a"], ["bb", "bb"]]


def test_what_a_process_has_published_is_no_part_of_a_folder_that_it_holds(here):
    folder = here / "results"

    @swath.python(output="{n}.out", publish="results")
    def work(n):
        Path(f"{n}.out").write_text(repr(folder))

    assert [swath.run(Channel(range(n)) | work).reused for n in (1, 2)] == [0, 1]


def test_a_run_says_that_a_held_path_has_changed(here):
    log = here / "log"
    bench = Bench(swath.python(lambda: os.close(os.open(log, os.O_CREAT)))())
    bench.run()
    bench.source.close(finish=True)
    (said,) = bench.said
    assert f"{log} changed during the run" in said and "as a str" in said


def test_a_script_that_a_task_rewrites_unseen_fails_no_second_run(here):
    write({"job.sh": "true\n"})
    job = f"{here}/job.sh"
    channel = swath.shell(lambda: f"sed -i '$a true' {job}; bash {job}")()
    assert [len(swath.run(channel).failures) for _ in range(3)] == [1, 0, 0]


def test_scripts_that_differ_for_each_task_cost_no_look_at_files(here, monkeypatch):
    looks = []
    for name in ("stat", "lstat", "listdir"):
        real = getattr(os, name)
        monkeypatch.setattr(os, name, lambda *a, real=real, **k: looks.append(0) or real(*a, **k))
    folder, counts = str(here), []
    process = swath.shell(lambda n: f"tool {folder}/in/{n}/a {folder}/{n}.fq > {folder}/{n}")
    for size in (1, 1, 200):
        looks.clear()
        keys(Channel(range(size)) | process)
        counts.append(len(looks))
    assert counts[2] == counts[1]
