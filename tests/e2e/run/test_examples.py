"""Each example, as it stands, here and on real Slurm."""

import math
import re
import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.needs import program

EXAMPLES = Path(__file__).parents[3] / "examples"
GREETINGS = sorted(f"Hello from task {n}!" for n in range(1, 51))


def slurm_counters(user):
    """Submissions, and elements started."""
    report = user.run("sdiag").stdout.decode()
    submissions = re.search(r"REQUEST_SUBMIT_BATCH_JOB .*?count:(\d+)", report)
    started = re.search(r"Jobs started: +(\d+)", report)
    return int(submissions[1] if submissions else 0), int(started[1])


def test_greetings(user):
    done = user.swath("run", EXAMPLES / "greetings.py", "n_tasks=3")
    assert sorted(done.lines) == [f"Hello from task {n}!" for n in (1, 2, 3)]
    shown = user.swath("run", EXAMPLES / "greetings.py", "--dry-run").stdout.decode()
    assert "47 tasks would run" in shown and "foo(index=4)" in shown


@pytest.mark.on("slurm")
def test_greetings_are_a_few_arrays_and_a_few_files(user):
    command = ("run", EXAMPLES / "greetings.py", "--on", "slurm")
    before = slurm_counters(user)
    assert sorted(user.swath(*command).lines) == GREETINGS
    after = slurm_counters(user)
    assert 10 <= after[0] - before[0] <= 15
    assert after[1] - before[1] == 100
    assert len(user.stored()) <= 50
    assert sorted(user.swath(*command).lines) == GREETINGS
    assert slurm_counters(user) == after


@pytest.mark.on("slurm")
def test_a_thousand_single_calls_are_a_few_arrays(user):
    script = """\
import swath
with swath.Executor(on="slurm") as pool:
    futures = [pool.submit(lambda n: n * n, n) for n in range(1000)]
    assert [future.result() for future in futures] == [n * n for n in range(1000)]
"""
    before = slurm_counters(user)
    user.run(user.python, "-c", script)
    assert 1 <= slurm_counters(user)[0] - before[0] <= 10


BY_HAND = """\
minimap2 -x sr -d genome.mmi data/genome.fa
printf 'patient\\tchromosome\\treads\\tdepth\\n' > coverage.tsv
for p in p1 p2; do
    for s in $p-blood $p-tumour; do
        minimap2 -a -x sr genome.mmi data/${s}_1.fq data/${s}_2.fq | samtools sort -o $s.bam
    done
    samtools merge -o $p.bam $p-blood.bam $p-tumour.bam
    samtools coverage --no-header $p.bam | cut -f 1,4,7 | sed "s/^/$p\\t/" >> coverage.tsv
done
"""


@pytest.mark.on("local", "slurm")
def test_alignment_gives_what_its_commands_give_by_hand(site, user):
    program("minimap2"), program("samtools")
    user.run(user.python, EXAMPLES / "alignment/make_data.py", "data")
    values = ("samples=data/samples.csv", "genome=data/genome.fa")
    given = {path: path.read_bytes() for path in (user.folder / "data").iterdir()}
    results = "results"
    if site.on == "slurm":  # beside the reads, which must survive that
        results = "data"
        tables = (f'[process.{name}]\npublish = "data"\n' for name in ("merge", "tabulate"))
        user.write("swath.toml", "".join(tables))
    user.swath("run", EXAMPLES / "alignment/pipeline.py", *values, "--on", site.on)
    assert {path: path.read_bytes() for path in given} == given
    user.run("bash", "-euo", "pipefail", "-c", BY_HAND)
    assert len(user.lines_of("coverage.tsv")) == 5
    assert user.lines_of(f"{results}/coverage.tsv") == user.lines_of("coverage.tsv")

    def alignments(path):  # without the tag that names the command line's place in the header
        return [line.split("\tPG:")[0] for line in user.run("samtools", "view", path).lines]

    for patient in ("p1", "p2"):
        assert len(by_hand := alignments(f"{patient}.bam")) == 4000
        assert alignments(f"{results}/{patient}.bam") == by_hand


def test_the_search_finds_what_a_thread_pool_finds_and_then_runs_nothing(user, capsys):
    example = runpy.run_path(EXAMPLES / "search.py")
    with ThreadPoolExecutor(1, initializer=example["load_data"], initargs=(0,)) as pool:
        example["search"](pool)
    expected = capsys.readouterr().out.splitlines()
    losses = [float(line.split()[3]) for line in expected]
    assert len(losses) == 4 and losses[-1] < losses[0] < math.log(2)
    for state in ("done", "reused"):
        assert user.run(user.python, EXAMPLES / "search.py").lines == expected
        assert user.status("search")["tasks"][state] == 24


def test_the_sweep_gives_what_a_thread_pool_gives(user, capsys):
    with ThreadPoolExecutor(1) as pool:
        runpy.run_path(EXAMPLES / "sweep.py")["sweep"](pool)
    expected = capsys.readouterr().out.splitlines()
    assert len(expected) == 7
    assert user.run(user.python, EXAMPLES / "sweep.py").lines == expected
