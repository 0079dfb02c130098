"""The traps of Torque alone."""

import pytest

from swath.backends import Gpus, Phase, SchedulerError
from tests.support.standins.direct import direct
from tests.support.waiting import until


@pytest.fixture
def torque(tmp_path):
    with direct("torque", tmp_path) as torque:
        yield torque


def test_every_resource_but_disk_reaches_the_job(torque):
    names = {"queue": "short", "account": "lab", "priority": -5000}
    torque.submit(cpus=2, gpus=Gpus(1, "a100"), memory=3 << 29, time=90, **names)
    wanted = {"nodes": "1:ppn=2:gpus=1:a100", "mem": "1536mb", "walltime": "00:01:30"}
    assert torque.last.resources == wanted
    options = {"-q": "short", "-A": "lab", "-p": "-1024", "-r": "n"}
    assert options.items() <= torque.last.options.items()
    assert torque.backend.unsupported == {"disk"}


def test_nodes_of_the_users_may_not_replace_ours(torque):
    with pytest.raises(SchedulerError, match="one of the two places"):
        torque.submit(cpus=2, cluster_options=("-l", "nodes=1:ppn=4"))


def test_an_impossible_request_is_a_lasting_refusal(torque):
    with pytest.raises(SchedulerError, match="cannot locate feasible nodes"):
        torque.submit(cpus=99)


@pytest.mark.parametrize("size", [None, 500_000])
def test_no_index_goes_past_99999(torque, size):
    torque.scheduler.array_size = size
    assert torque.connect().array_size == 100_000


def test_a_users_limit_on_queued_jobs_is_found(torque):
    torque.scheduler.most_queued = 40
    assert torque.connect().jobs == 40


def test_a_throttle_stays_within_the_sites(torque):
    torque.scheduler.slot_limit = 2
    torque.submit(size=9, throttle=5)
    assert torque.last.throttle == 2


def test_the_callers_variables_do_not_hide_ended_elements(torque):
    torque.transport.environment["PBS_QSTAT_NO_COMPLETE"] = "1"
    assert torque.states(torque.run("true", size=1))[0].phase is Phase.ENDED


def test_elements_that_torque_has_yet_to_create_are_pending(torque):
    states = torque.states(torque.submit(size=1000))
    assert [states[n].phase for n in sorted(states)] == [Phase.PENDING] * 1000


def test_a_site_may_forget_ended_jobs_at_once(torque):
    torque.scheduler.keeps_completed = False
    assert torque.states(torque.run("true")) == {}


def test_output_that_the_user_asks_for_is_delivered(torque):
    torque.run("true", size=1, cluster_options=("-o", "kept"))
    assert list(torque.scheduler.home.glob("kept*"))


def test_a_killed_element_sends_no_mail(torque):
    torque.scheduler.paused = False
    job = torque.submit("touch started; exec sleep 600", size=1)
    until((torque.scheduler.home / "started").exists)
    torque.backend.cancel(job)
    torque.wait()
    assert not torque.scheduler.mail
