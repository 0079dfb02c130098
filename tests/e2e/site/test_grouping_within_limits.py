"""Tasks that fit a site's limits run, however swath groups them, even if it cannot read those."""

import shutil

import pytest

LESS = "asks for less"
LIMIT = "echo $(squeue -h -j ${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID -o %l)"
SCONTROL = """#!/bin/bash
[[ $* == *assoc_mgr* ]] && {{ echo "Access/permission denied" >&2; exit 1; }}
exec {real} "$@"
"""


def hide_limits(user):
    user.write("bin/sacctmgr", "#!/bin/bash\nexit 1\n").chmod(0o755)
    user.write("bin/scontrol", SCONTROL.format(real=shutil.which("scontrol"))).chmod(0o755)
    user.environment["PATH"] = f"{user.folder}/bin:{user.environment['PATH']}"


def numbers(count):
    return [str(n) for n in range(count)]


@pytest.mark.parametrize(("qos", "hidden"), [("brief", False), ("brief", True), ("strict", True)])
def test_groups_keep_within_the_time_of_a_qos(cluster, user, qos, hidden):
    if hidden:
        hide_limits(user)
    flags = (f"--cluster-options=--qos={qos}", "--time", "8m", "-j", "2", "--count", "12")
    done = cluster.map(*flags, "echo {} $SWATH_ATTEMPT")
    assert done.lines == [f"{n} 1" for n in range(12)]
    assert done.stderr.count(LESS) == hidden


def test_a_pack_is_cut_to_a_hidden_cap_on_cores(cluster, user):
    hide_limits(user)
    flags = ("--cluster-options=--qos=narrow", "--pack", "4", "--count", "8")
    done = cluster.map(*flags, "echo {} $SLURM_CPUS_PER_TASK")
    assert done.lines == [f"{n} 2" for n in range(8)]


def test_a_wrong_qos_ends_in_one_message(cluster, user):
    hide_limits(user)
    flags = ("--cluster-options=--qos=nosuch", "--time", "8m", "--pack", "2", "--count", "99")
    said = cluster.map(*flags, "true", code=2).stderr
    assert said.count("Invalid qos") == 1 and LESS not in said


@pytest.mark.parametrize("qos", ["brief", "strict"])
def test_a_detached_run_is_cut_again_if_it_is_over_a_hidden_limit(cluster, user, qos):
    hide_limits(user)
    flags = (f"--cluster-options=--qos={qos}", "--time", "4m", "--group", "4", "--count", "8")
    done = user.swath("submit", "--on", "slurm", *flags, "echo {} >>done")
    assert LESS in done.stderr and "an element gets at most 8m" in done.stderr
    user.swath("wait", *done.lines)
    assert sorted(user.lines_of("done")) == numbers(8)


def test_a_detached_run_that_can_never_start_leaves_nothing_queued(cluster, user):
    hide_limits(user)
    flags = ("--cluster-options=--qos=brief", "--time", "40m", "--group", "2", "--count", "4")
    assert "MaxWall" in user.swath("submit", "--on", "slurm", *flags, "true", code=2).stderr
    assert not cluster.queued(states="pending")


def test_a_detached_run_fits_the_cap_on_jobs_and_the_queue_that_its_options_choose(cluster, user):
    flags = ("--cluster-options=--qos=capped -p long", "--time", "5h", "--count", "10")
    run = user.swath("submit", "--on", "slurm", *flags, f": {{}}; {LIMIT} $SLURM_JOB_ID >>seen")
    user.swath("wait", *run.lines)
    limits, jobs = zip(*map(str.split, user.lines_of("seen")), strict=True)
    assert (set(limits), len(set(jobs))) == ({"10:02:00"}, 5)


def test_a_hidden_cap_on_jobs_is_found(cluster, user):
    hide_limits(user)
    wait = "echo $SLURM_JOB_ID >>jobs; until (($(wc -l <jobs) >= 5)); do sleep 0.1; done; echo {}"
    done = cluster.map("--cluster-options=--qos=capped", "--count", "8", wait)
    assert done.lines == numbers(8)
    assert len(set(user.lines_of("jobs")[:5])) == 5
