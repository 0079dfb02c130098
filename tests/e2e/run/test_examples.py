"""Each example, as it stands, here and on real Slurm."""

import json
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


def align(site, *flags):
    values = ("samples=data/samples.csv", "genome=data/genome.fa")
    pipeline = EXAMPLES / "alignment/pipeline.py"
    return site.user.swath("run", pipeline, *values, "--on", site.on, *flags)


def make_data(user, samples):
    program("minimap2"), program("samtools"), program("bcftools")
    user.run(user.python, EXAMPLES / "alignment/make_data.py", "data", str(samples))


def assert_the_true_variants(user, path):
    calls = user.run("bcftools", "query", "-f", r"[%SAMPLE\t%CHROM\t%POS\t%ALT %GT\n]", path).lines
    found = [line.removesuffix(" 1/1") for line in calls if not line.endswith("./.")]
    assert sorted(found) == sorted(user.lines_of("data/truth.tsv"))


def test_alignment_can_publish_beside_the_reads(site, user):
    make_data(user, 2)
    given = {path: path.read_bytes() for path in (user.folder / "data").iterdir()}
    tables = (f'[process.{name}]\npublish = "data"\n' for name in ("sort", "index", "merge"))
    user.write("swath.toml", "".join(tables))
    align(site)
    assert {path: path.read_bytes() for path in given} == given
    assert_the_true_variants(user, "data/variants.vcf.gz")
    assert user.run("samtools", "view", "-c", "data/s02.bam", "chr1", "chr2").lines == ["3000"]


@pytest.mark.on("slurm")
def test_24_samples_are_stored_once_and_a_change_touches_only_its_own(site, user):
    make_data(user, 24)
    align(site)
    assert_the_true_variants(user, "results/variants.vcf.gz")
    stored = {path.stat().st_ino for path in user.folder.glob(".swath/files/**/*.bam")}
    published = {path.stat().st_ino for path in user.folder.glob("results/bam/*.bam")}
    assert stored == published and len(stored) == 24

    before = slurm_counters(user)
    assert "99 reused" in align(site).stderr
    assert slurm_counters(user)[0] == before[0]

    (user.folder / "data/s07_2.fq").touch()
    planned = json.loads(align(site, "--dry-run", "--json").stdout)["processes"]
    reused = {each["name"]: each["reuse"] for each in planned}
    assert [reused[name] for name in ("align", "sort", "index", "call")] == [23] * 4
    [changed] = [each for each in planned if each["name"] == "align"]
    assert changed["run"] == 1 and re.findall(r"s\d+_\d.fq", str(changed["reasons"])) == [
        "s07_2.fq"
    ]
    assert "5 done, 94 reused" in align(site).stderr
    assert_the_true_variants(user, "results/variants.vcf.gz")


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
