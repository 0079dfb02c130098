"""The files that a failed task left can be looked at afterwards, within limits."""

import re
import shlex

import pytest

from swath.formats.left_files import MOST_FAILURES, MOST_FILES

PIPELINE = """
import swath

@swath.shell(output="out.bam", **{settings})
def align(n, reads: swath.File):
    return {script!r}

@swath.python(output="never.txt")
def forgets():
    open("made.txt", "w").write("instead")

def main(reads: swath.File, tasks: int = 1):
    return align(swath.Channel(range(tasks)), reads=reads){more}
"""
CRASH = 'echo "log $n $SWATH_ATTEMPT" > tool.log; mkdir tmp; echo half > tmp/part; exit 3'


def fail(user, script, *words, more="", **settings):
    user.write("pipeline.py", PIPELINE.format(script=script, settings=settings, more=more))
    user.write("reads.fq", "ACGT")
    return user.swath("run", "pipeline.py", "reads=reads.fq", *words, code=1).stderr


def places_in(text):
    return [shlex.split(each)[0] for each in re.findall("kept in (.*)", text)]


def kept(user, text):
    """Return the files in each folder that a message names."""
    folders = [user.folder / place for place in places_in(text)]
    return [
        {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}
        for folder in folders
    ]


@pytest.mark.parametrize("scratch", [True, False, "/dev/shm"])
def test_the_message_leads_to_what_the_last_attempt_left(user, scratch):
    said = fail(user, CRASH, retries=1, scratch=scratch)
    assert "It left tool.log, tmp/part, kept in .swath/files/" in said
    assert kept(user, said) == [{"tool.log": "log 0 2\n", "tmp/part": "half\n"}]
    assert len(list(user.folder.glob(".swath/files/*/*"))) == 1
    assert places_in(user.swath("logs", "--failed").stderr) == places_in(said)
    assert places_in(said)[0] in user.swath("report", "-o", "-").stdout.decode()


def test_each_process_keeps_a_few_failures_however_many_elements_fail(user):
    said = fail(user, CRASH, "tasks=14", "--group", "2", more=", forgets()")
    logs = user.swath("logs", "--failed").stderr
    folders = kept(user, logs)
    assert {"made.txt": "instead"} in folders
    assert len({each.get("tool.log") for each in folders}) == MOST_FAILURES + 1
    assert logs.count(f"those of {MOST_FAILURES} other failures") == 14 - MOST_FAILURES
    assert len(list(user.folder.glob(".swath/files/*/*"))) == MOST_FAILURES + 1
    assert "swath logs --failed" in said


def test_the_outermost_and_smallest_files_are_kept_and_the_rest_named(user):
    script = "truncate -s 101M out.bam; echo why > z.log; mkdir a; cd a; touch {1..200}; false"
    said = fail(user, script)
    (files,) = kept(user, said)
    assert (len(files), files["z.log"]) == (MOST_FILES, "why\n")
    assert re.search("Not kept: out.bam, .* up to 100 MB and 100 files", said)


def test_inputs_and_what_links_lead_to_are_neither_kept_nor_harmed(user):
    own = user.write("own/notes.txt", "mine")
    where = shlex.quote(str(own.parent))
    script = f"ln -s {where} folder; ln -s {where}/notes.txt soft; ln {where}/notes.txt hard; false"
    said = fail(user, script)
    assert kept(user, said) == [{"hard": "mine"}]
    assert (own.read_text(), own.stat().st_nlink) == ("mine", 1)


def test_a_task_that_left_nothing_costs_no_file_and_no_word(user):
    assert "kept" not in fail(user, "false")
    assert not [each for each in user.stored() if re.match("files|failed", each.name)]


def test_a_time_limit_keeps_the_partial_output(user):
    said = fail(user, "echo half > out.bam; sleep 600", time="3s")
    assert "ran out of time" in said
    assert kept(user, said) == [{"out.bam": "half\n"}]


def test_a_store_that_cannot_take_them_does_not_hide_the_failure(user):
    said = fail(user, f"touch {shlex.quote(str(user.folder))}/.swath/files; {CRASH}")
    assert "failed with exit code 3" in said
    assert "The files that it left are not kept: " in said


def test_clean_frees_them(user):
    said = fail(user, CRASH, "--name", "work")
    user.write("pipeline.py", PIPELINE.format(script="touch out.bam", settings={}, more=""))
    user.swath("run", "pipeline.py", "reads=reads.fq", "--name", "work")
    user.swath("clean", "--superseded")
    assert kept(user, said) == [{}]
    assert "have been removed" in user.swath("logs", "--failed", "work@1").stderr
    fail(user, CRASH)
    user.swath("clean", "--all")
    assert not list(user.folder.glob(".swath/files/*/*")) + list(user.folder.glob(".swath/runs/*"))


def test_a_bucket_keeps_them_within_the_same_limit(bucket, user):
    user.environment.update(bucket.variables)
    user.write("swath.toml", f'store = "{bucket.url}/store"')
    fail(user, CRASH, "tasks=12", "--group", "4")
    places = places_in(user.swath("logs", "--failed").stderr)
    logs = {key: data for key, data in bucket.objects().items() if key.endswith("/tool.log")}
    assert len(places) == len(set(logs.values())) == MOST_FAILURES
    assert all(any(f"{place}/tool.log".endswith(key) for key in logs) for place in places)
    user.swath("clean", "--all")
    assert not [key for key in bucket.objects() if "/runs/" in key or "/files/" in key]


@pytest.mark.on("slurm", "htcondor")
def test_they_come_back_from_a_node(site, user):
    user.write("swath.toml", "[backend.htcondor]\ntransfer = true\n")
    said = fail(user, CRASH, "--on", site.on)
    assert kept(user, said) == [{"tool.log": "log 0 1\n", "tmp/part": "half\n"}]
