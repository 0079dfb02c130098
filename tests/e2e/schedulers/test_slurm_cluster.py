"""`swath map` on real Slurm."""

import re
from collections import Counter

import pytest

from tests.support.steps import ENTER, LEAVE, meet, most_at_once, submissions, until_lines

pytestmark = pytest.mark.on("slurm")

# The command line, but an element hands back after one second of one task.
IMPATIENT_SWATH = """
import functools, sys
from swath.api import session
from swath.cli.main import main
from swath.model.policy import Policy
session.open_site = functools.partial(session.open_site, policy=Policy(stall_seconds=1))
sys.exit(main())
"""


def counters(user):
    """Submissions and started elements, by Slurm's own count."""
    report = user.run("sdiag").stdout.decode()
    submitted = re.search(r"REQUEST_SUBMIT_BATCH_JOB .*?count:(\d+)", report)
    started = re.search(r"Jobs started: +(\d+)", report)
    return Counter(submitted=int(submitted[1] if submitted else 0), started=int(started[1]))


def test_ten_thousand_commands_are_a_few_jobs_and_a_few_files(site, user):
    before = counters(user)
    values = "".join(f"{n}\n" for n in range(1, 10_001))
    done = site.map("echo hello {}; echo {} >> ran", stdin=values.encode())
    load = counters(user) - before
    assert done.lines == [f"hello {n}" for n in range(1, 10_001)]
    assert 1 <= load["submitted"] <= 10
    assert 1 <= load["started"] <= 150  # of a first array of 1,000, so the rest was withdrawn
    assert len(user.lines_of("ran")) == 10_000
    assert len(user.stored()) <= 50
    assert not site.queued()


def test_fixed_groups_give_real_arrays_of_the_chosen_size(site):
    command = "echo $SLURM_ARRAY_JOB_ID $SLURM_ARRAY_TASK_COUNT $SLURM_JOB_ID {}"
    done = site.map("--group", "1", "--array", "10", "--count", "50", command)
    arrays, sizes, elements, values = zip(*map(str.split, done.lines), strict=True)
    assert list(Counter(arrays).values()) == [10] * 5
    assert (set(sizes), len(set(elements))) == ({"10"}, 50)
    assert values == tuple(map(str, range(50)))


def test_by_default_eight_long_tasks_all_run_at_once(site):
    done = site.map("--count", "8", f"{meet(8)}; echo $SLURM_JOB_ID; :")
    assert (len(set(done.lines)), submissions(done)) == (8, 1)


def test_tasks_stuck_behind_a_long_one_are_handed_back_and_run_once(user):
    command = f"[ {{}} != 0 ] || {until_lines('ran', 7)}; echo {{}} $SWATH_ATTEMPT >> ran"
    words = ("map", "--on", "slurm", "--max-jobs", "2", "--count", "8", command)
    done = user.run(user.python, "-c", IMPATIENT_SWATH, *words)
    assert sorted(user.lines_of("ran")) == [f"{n} 1" for n in range(8)]
    assert submissions(done) > 1


def test_a_packed_element_asks_for_all_that_its_tasks_need(site):
    command = f"{meet(3)}; echo $SLURM_JOB_ID $SLURM_CPUS_PER_TASK $SLURM_MEM_PER_NODE; :"
    done = site.map("--pack", "3", "--cpus", "2", "--memory", "200M", "--count", "3", command)
    (line,) = set(done.lines)
    assert line.split()[1:] == ["6", "600"]


@pytest.mark.parametrize("group", ["auto", "1"])
def test_j_is_reached_and_kept(site, user, group):
    site.map("-j3", "--group", group, "--count", "9", f"{ENTER}; {meet(3)}; {LEAVE}; :")
    assert most_at_once(user) == 3


def test_the_name_the_settings_and_the_rules_reach_the_job(site, user):
    user.write("swath.toml", '[[rule]]\nover = { cpus = 1 }\nqueue = "short"')
    options = ("--name", "my run", "--cpus", "2", "--memory", "300M", "--time", "1m")
    more = ("--priority", "-5", "--account", "lab", "--cluster-options", "--no-requeue")
    job = site.map(*options, *more, "scontrol show job $SLURM_JOB_ID; :", ":::", "x").stdout
    fields = "CPUs/Task=2 MinMemoryNode=300M TimeLimit=00:01:00 Nice=5 Account=lab Requeue=0"
    assert {"Partition=short", *fields.split()} <= set(job.decode().split())
    assert b"JobName=my run" in job


def test_a_dry_run_shows_the_submit_command_and_submits_nothing(site, user):
    before = counters(user)
    done = site.map("--dry-run", "--gpus", "a100:2", "--disk", "1G", "--count", "5", "touch {}")
    assert {"sbatch", "--array=0-4", "--gres=gpu:a100:2", "--tmp=1024M"} <= set(
        done.lines[-1].split()
    )
    assert counters(user)["submitted"] == before["submitted"]
    assert not list(user.folder.iterdir())


def test_what_slurm_cannot_give_is_refused_and_nothing_stays_queued(site):
    for options, message in {
        ("--queue", "shrot"): "no queue 'shrot'. Did you mean 'short'?",
        ("--queue", "short", "--time", "1h"): "time = 1h is over the 2m",
        ("--memory", "1T"): "Slurm refused the job",
        ("--cluster-options", "--no-such-option"): "unrecognized option",
    }.items():
        assert message in site.map(*options, "echo", ":::", "a", code=2).stderr
        assert not site.queued()
