"""A workflow's dry run says what a run would do and why, and the run then does just that."""

import json
import shutil
import threading
from collections import Counter

import pytest

import swath
from swath.api.config_files import load_configuration
from swath.api.session import open_site
from swath.api.workflows import open_source
from swath.driver.forecast import forecast as forecast_of
from swath.flow.channel import recipe_of
from swath.report.forecast import describe_forecast
from tests.e2e.kept_stores.test_kept_stores import KEPT

# Each task notes that it ran. The files of `align` are too large to live in a log.
PIPELINE = """
import os, swath
RAN = os.path.abspath("ran")

@swath.shell(output={"bam": "out.bam"}, env={"MODE": "fast"})
def align(sample: str, reads: swath.File, level: int):
    return f'echo align >> "{RAN}"; (cat "$reads"; head -c 70000 /dev/zero) > out.bam'

@swath.python
def size(bam: swath.File):
    print("size", file=open(RAN, "a"))
    return {"size": len(bam.read_bytes())}

@swath.shell(output="all.txt", publish="results")
def merge(rows: list):
    return f'echo merge >> "{RAN}"; echo {len(rows)} > all.txt'

def main(samples: str = "a,b,c", level: int = 1):
    print("building")
    rows = [{"sample": s, "reads": swath.File(f"reads/{s}.fq")} for s in samples.split(",")]
    sizes = size(align(swath.Channel(rows), level=level)).map(lambda row: row["size"])
    return merge(rows=sizes.view().collect())
"""


class Project:
    def __init__(self, user, text=PIPELINE):
        self.user = user
        user.write("flow.py", text)
        for sample in "abcd":
            user.write(f"reads/{sample}.fq", sample)

    def edit(self, old, new):
        text = (self.user.folder / "flow.py").read_text()
        assert old in text
        self.user.write("flow.py", text.replace(old, new))

    def state(self):
        files = (path for path in self.user.folder.rglob("*") if "__pycache__" not in path.parts)
        return {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in files}

    def dry(self, *words):
        """Return the forecast by process, and see that it changed and said nothing."""
        before = self.state()
        done = self.user.swath("run", "flow.py", "--dry-run", "--json", *words)
        assert self.state() == before
        assert "swath:" not in done.stderr
        return {each["name"]: each for each in json.loads(done.stdout)["processes"]}

    def run(self, *words, code=0):
        """Return how many tasks of each process ran, and keep the lines about reruns."""
        self.user.write("ran", "")
        self.stderr = self.user.swath("run", "flow.py", *words, code=code).stderr
        self.said = [line for line in self.stderr.splitlines() if " reruns " in line]
        return Counter(self.user.lines_of("ran"))


def brief(forecast):
    return {n: (each["reuse"], each["run"], each["reasons"]) for n, each in forecast.items()}


@pytest.fixture
def project(user):
    return Project(user)


@pytest.fixture
def finished(project):
    assert project.run() == {"align": 3, "size": 3, "merge": 1}
    assert project.said == []
    return project


def test_a_first_run_is_all_new_and_its_dry_run_makes_no_store(project):
    lines = project.user.swath("run", "flow.py", "--dry-run").lines
    assert "# At least 3 tasks:" in lines
    assert lines[-6:] == [
        "process  reuse  run  waiting  why",
        "align        0    3        0  new",
        "size         0    0        3  waiting for align",
        "merge        0    0        1  waiting for size",
        "",
        "3 tasks would run, then up to 4 more. 0 would be reused.",
    ]
    assert not (project.user.folder / ".swath").exists()


def test_a_finished_workflow_would_run_nothing_and_publishes_nothing(finished):
    shutil.rmtree(finished.user.folder / "results")
    assert brief(finished.dry()) == {"align": (3, 0, []), "size": (3, 0, []), "merge": (1, 0, [])}
    lines = finished.user.swath("run", "flow.py", "--dry-run").lines
    assert lines[-1] == "Nothing would run, and 7 tasks would be reused."
    assert "70001" not in lines


def test_changed_reads_are_named_with_only_their_samples_tasks(finished):
    finished.run()  # so that the latest run holds no origin itself
    finished.user.write("reads/b.fq", "longer")
    forecast = finished.dry()
    assert brief(forecast) == {
        "align": (2, 1, ["input reads/b.fq changed"]),
        "size": (2, 0, ["waiting for align"]),
        "merge": (0, 0, ["waiting for size"]),
    }
    assert forecast["align"]["first_tasks"] == ["align(sample='b', reads=<b.fq>)"]
    assert [each["waiting"] for each in forecast.values()] == [0, 1, 1]
    assert finished.run() == {"align": 1, "size": 1, "merge": 1}
    assert finished.said == ["swath: align reruns 1 finished task: input reads/b.fq changed."]


def test_each_kind_of_change_is_named(finished):
    assert finished.dry("level=2")["align"]["reasons"] == ["argument level changed"]
    for process, old, new, reason in (
        ("merge", "> all.txt", ">> all.txt", "the script changed"),
        ("size", "len(bam", "1 + len(bam", "the code changed"),
        ("align", "fast", "slow", "setting env changed"),
    ):
        finished.edit(old, new)
        assert finished.dry()[process]["reasons"] == [reason]
    finished.run()
    assert finished.said == [
        "swath: align reruns 3 finished tasks: setting env changed.",
        "swath: size reruns 3 finished tasks: the code changed.",
    ]


def test_a_row_that_moves_the_others_is_new_also_after_earlier_versions(finished):
    finished.edit("len(bam", "1 + len(bam")
    finished.run()
    finished.user.write("reads/a.fq", "longer")
    reasons = finished.dry("samples=d,a,b,c")["align"]["reasons"]
    assert sorted(reasons) == ["input reads/a.fq changed (1 task)", "new (1 task)"]
    finished.run("samples=d,a,b,c")
    assert finished.said == ["swath: align reruns 1 finished task: input reads/a.fq changed."]


def test_a_stored_file_that_is_gone_matters_only_if_it_is_needed(finished):
    next((finished.user.folder / ".swath").rglob("out.bam")).unlink()
    assert finished.dry()["align"]["run"] == 0
    finished.edit("len(bam", "0 + len(bam")
    forecast = brief(finished.dry())
    assert forecast["align"] == (2, 1, ["a stored file is gone or has changed"])
    assert forecast["size"] == (0, 3, ["the code changed"])
    assert finished.run() == {"align": 1, "size": 3}


def test_what_failed_is_not_called_new(project):
    project.edit("; (cat", "; [ $sample != b ] || exit 1; (cat")
    project.run(code=1)
    assert brief(project.dry())["align"] == (2, 1, ["an earlier run did not finish it"])
    project.run(code=1)
    assert project.said == []


OPENS_FILES = """
import swath
@swath.shell(output="part")
def make(n: int, size: int): return "head -c $size /dev/zero > part"
@swath.python
def take(length: int): return length
def main(size: int, opens: bool = False):
    parts = make(swath.Channel([1, 2]), size=size)
    if not opens:
        return parts
    return parts.mix(parts.concat_files("all")).map(lambda f: f.stat().st_size) | take
"""


@pytest.mark.parametrize("size", [5, 70_000])
def test_files_that_the_workflow_opens_are_made_outside_the_store(user, size):
    project = Project(user, OPENS_FILES)
    project.run(f"size={size}")
    labels = project.dry(f"size={size}", "opens=true")["take"]["first_tasks"]
    assert labels == [f"take(length={length})" for length in (size, size, 2 * size)]
    assert not list((user.folder.parent / "tmp").glob("swath-dry-run-*"))


def test_what_opens_a_file_that_is_gone_waits_for_it(user):
    project = Project(user, OPENS_FILES)
    project.run("size=70000")
    next((user.folder / ".swath").rglob("part")).unlink()
    forecast = project.dry("size=70000", "opens=true")
    assert brief(forecast)["make"] == (1, 1, ["a stored file is gone or has changed"])
    assert brief(forecast)["take"] == (0, 1, ["new", "waiting for make"])
    assert forecast["take"]["waiting"] is None


def test_json_is_refused_without_a_dry_run(project):
    assert "--dry-run" in project.user.swath("run", "flow.py", "--json", code=2).stderr


def test_a_store_without_origins_is_not_called_new(user):
    shutil.copytree(KEPT / "format-1", user.folder / ".swath")
    project = Project(user, (KEPT / "flow.py").read_text())
    project.edit("[3, 13000]", "[4, 3, 13000]")
    assert brief(project.dry())["make"] == (2, 1, ["new"])
    project.edit("tail -n 1", "tail -n 2")
    unknown = "changed or new: an earlier swath kept no record to tell"
    assert brief(project.dry())["last"] == (0, 2, [unknown, "waiting for make"])


def test_a_result_whose_log_is_gone_is_named(finished):
    shutil.rmtree(next((finished.user.folder / ".swath").glob("runs/*/logs")))
    assert brief(finished.dry())["align"] == (0, 3, ["its stored result is gone"])


NAMES_ITS_FOLDER = """
import swath
@swath.shell(output=swath.STDOUT, cache="content")
def show(reads: swath.File): return 'cat "$reads"'
def main(): return swath.Channel.from_glob("reads/*") | show
"""


def test_reasons_hold_after_a_move_and_for_inputs_known_by_content(user):
    project = Project(user, NAMES_ITS_FOLDER)
    user.write("reads/a.fq", f"{user.folder}/notes")
    project.run()
    user.folder = user.folder.rename(user.folder.with_name("moved"))
    user.environment["PWD"] = str(user.folder)
    user.write("reads/b.fq", "other")
    user.write("reads/c.fq", "c")
    reuse, run, reasons = brief(project.dry())["show"]
    assert (reuse, run) == (2, 2)
    assert sorted(reasons) == [
        "input reads/b.fq changed (1 task)",
        "its result names the project's former folder (1 task)",
    ]


def test_what_a_slow_generator_has_yet_to_give_is_said_to_be_unknown(here, monkeypatch):
    monkeypatch.setattr("swath.driver.forecast._LONGEST_PAUSE_SECONDS", 0.1)
    release = threading.Event()

    def items():
        release.wait()
        yield 1

    site = open_site(configuration := load_configuration({}, "", None))
    ends = [recipe_of(swath.Channel(items()) | swath.python(lambda n: n))]
    source = open_source(ends, configuration, site, fresh=False, keep_results=False, dry_run=True)
    found = forecast_of(site.pools, source, "name")
    release.set()
    assert not found.is_complete
    assert b"these counts are not all" in describe_forecast(found)


TEMPORARY = """
import os, swath
RAN = os.path.abspath("ran")

def script(name, text): return f'echo {name} >> "{RAN}"; {text}'

@swath.shell(output={"raw": "raw"}, temporary=True)
def align(reads: swath.File): return script("align", '(cat "$reads"; seq 20000) > raw')
@swath.shell(output={"bam": "{sample}.bam"}, temporary=True)
def sort(sample: str, raw: swath.File): return script("sort", 'sort "$raw" > "$sample.bam"')
@swath.shell(output={"count": "{sample}.txt"}, publish="results")
def count(sample: str, bam: swath.File): return script("count", 'wc -c < "$bam" > "$sample.txt"')
@swath.shell(output="all.txt", publish="results")
def merge(files: list[swath.File]): return script("merge", 'cat "${files[@]}" | cksum > all.txt')

def main(merged: str = "count"):
    rows = swath.Channel([{"sample": s, "reads": swath.File(f"reads/{s}.fq")} for s in "abc"])
    counted = rows | align | sort | count
    pick = (lambda row: row["bam"]) if merged == "bam" else (lambda row: row["count"])
    return merge(files=counted.map(pick).collect())
"""


def assert_foreseen(project, expected, *words):
    """See that a dry run expects these tasks, and that the run then has them."""
    forecast = project.dry(*words)
    assert +Counter({n: each["run"] + each["waiting"] for n, each in forecast.items()}) == expected
    assert project.run(*words) == expected
    return forecast


def test_temporary_files_are_made_again_only_for_what_must_run(user):
    project = Project(user, TEMPORARY)
    project.run()
    assert_foreseen(project, {})
    assert_foreseen(project, {}, "--until", "sort")
    user.write("reads/b.fq", "longer")
    assert_foreseen(project, {"align": 1, "sort": 1, "count": 1, "merge": 1})
    project.edit("wc -c", "wc -m -l")
    forecast = assert_foreseen(project, {"align": 3, "sort": 3, "count": 3, "merge": 1})
    assert brief(forecast)["align"] == (0, 3, ["its temporary files are needed again"])
    assert project.said == ["swath: count reruns 3 finished tasks: the script changed."]
    assert_foreseen(project, {"merge": 1}, "--force", "merge")
    assert_foreseen(project, {"align": 3, "sort": 3, "count": 3, "merge": 1}, "--force", "sort")
    assert_foreseen(project, {})


def test_the_temporary_files_that_a_waiting_task_will_need_are_foreseen(user):
    project = Project(user, TEMPORARY)
    project.run("merged=bam")
    user.write("reads/b.fq", "longer")
    assert_foreseen(project, {"align": 3, "sort": 3, "count": 1, "merge": 1}, "merged=bam")


def test_until_keeps_the_temporary_files_that_the_rest_will_take(user):
    project = Project(user, TEMPORARY)

    def stored():
        return sorted(path.name for path in user.folder.glob(".swath/files/*/*/*"))

    assert project.run("--until", "sort") == {"align": 3, "sort": 3}
    assert stored() == ["a.bam", "b.bam", "c.bam"]
    assert_foreseen(project, {"count": 3, "merge": 1})
    assert stored() == []
