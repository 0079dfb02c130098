"""A process has an `on` of its own, so one run uses this machine and a scheduler."""

import os

import pytest

import swath
from swath import STDOUT, Channel
from tests.support.waiting import until

WHERE = """
import swath

def where(name, **settings):
    def script(before):
        return 'echo "$before ${SLURM_JOB_ID:+slurm}${SWATH_CPUS}"'
    script.__name__ = name
    return swath.shell(script, output=swath.STDOUT, **settings)

def main():
    steps = swath.Channel(["a", "b"]) | where("first", on="local") | where("heavy") | where("last")
    return steps.map(str.split).map(" ".join).view()
"""
GATED = """
import os, swath

WAIT = f"cd '{os.getcwd()}'; echo $name >> ran; until [ -e gate ]; do sleep 0.1; done"

@swath.shell(on="local")
def small(name):
    return WAIT

@swath.shell
def heavy(name):
    return WAIT

def main():
    return small(name="small"), heavy(name="heavy")
"""
RUN = ("run", "pipeline.py", "--on", "slurm")


@pytest.mark.on("slurm")
def test_small_steps_run_here_and_the_rest_on_the_scheduler(site, user):
    user.write("pipeline.py", WHERE)
    user.write("swath.toml", '[process.last]\non = "local"')
    assert "bash -c SCRIPT" in user.swath(*RUN, "--dry-run").stdout.decode()
    done = user.swath(*RUN, "--priority", "-1")
    assert sorted(done.lines) == ["a 1 slurm1 1", "b 1 slurm1 1"]
    assert "no use" not in done.stderr
    assert "on slurm and local" in user.swath("status").stdout.decode()
    user.swath("report", "-o", "report.html")
    assert "on slurm and local" in (user.folder / "report.html").read_text()

    user.write("swath.toml", '[process.heavy]\non = "slurm"')
    assert "6 reused" in user.swath("run", "pipeline.py").stderr
    assert sorted(user.swath("run", "pipeline.py", "--fresh").lines) == sorted(done.lines)


def killed_with_a_task_in_each_pool(user):
    user.write("pipeline.py", GATED)
    driver = user.start_swath(*RUN)
    until(lambda: len(user.lines_of("ran")) == 2 and len(user.status()["jobs"]) == 2)
    driver.kill()
    driver.wait()
    status = user.status()
    assert (status["state"], status["tasks"]["running"]) == ("abandoned", 2)
    return next(job for job in status["jobs"] if "@" in job).partition("@")[0]


def is_running(user, tag):
    return f"{tag}.0".encode() in user.run("ps", "-eww", "-o", "args").stdout


@pytest.mark.on("slurm")
@pytest.mark.parametrize("settings", ["", '[process.small]\non = "slurm"'], ids=["same", "moved"])
def test_the_next_driver_takes_over_both_pools(site, user, settings):
    killed_with_a_task_in_each_pool(user)
    user.write("swath.toml", settings)
    driver = user.start_swath(*RUN)
    assert b"with 2 elements still to settle" in driver.stderr.readline()
    user.write("gate", "")
    assert "2 done (0 submissions)" in user.finish(driver).stderr
    assert sorted(user.lines_of("ran")) == ["heavy", "small"]


@pytest.mark.on("slurm")
def test_cancel_clears_both_pools_of_an_abandoned_run(site, user):
    tag = killed_with_a_task_in_each_pool(user)
    assert is_running(user, tag)
    user.swath("cancel", user.status()["name"])
    assert not site.queued()
    assert not is_running(user, tag)
    assert user.status()["tasks"]["cancelled"] == 2


@pytest.mark.on("pbs")
def test_the_runs_own_request_is_cut_to_this_machine_and_a_processs_own_is_refused(site, user):
    user.write("pipeline.py", GATED.replace(', heavy(name="heavy")', ""))
    user.write("gate", "")
    user.swath("run", "pipeline.py", "--on", "pbs", "--cpus", "9999", "--nodes", "2")
    user.write("swath.toml", "[process.small]\ncpus = 9999")
    done = user.swath("run", "pipeline.py", "--on", "pbs", code=2)
    assert "small has on = local, but asks for more cpus than this machine has" in done.stderr


def test_an_unknown_backend_is_refused_before_any_task_runs(here):
    @swath.shell(output=STDOUT)
    def first(n):
        return "echo"

    with pytest.raises(swath.SwathError, match=r"first has on = slrum, but .*slurm"):
        swath.run(Channel([1]) | first | first.options(on="slrum"))
    assert not os.path.exists(".swath")
