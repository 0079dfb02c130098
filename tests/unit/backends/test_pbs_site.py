"""What PBS and Torque allow one job, by the attributes of their servers and queues."""

import pytest

from swath.backends import Cause, Phase, Resources, SchedulerError
from swath.model.jobs import Machine
from tests.support.standins.direct import direct
from tests.unit.backends.test_garbled_replies import pbs_states

GIB = 1 << 30


@pytest.fixture(params=["pbs", "torque"])
def either(request, tmp_path):
    with direct(request.param, tmp_path) as each:
        yield each


def test_a_queues_cap_supersedes_the_servers_and_is_named_in_a_refusal(either):
    cores = "ncpus" if either.name == "pbs" else "procct"
    either.scheduler.limits = {
        None: {f"resources_max.{cores}": 2, "resources_max.mem": "4gb"},
        "short": {"resources_max.mem": "8gb"},
    }
    caps = either.backend.caps(Resources(queue="short"))
    assert (caps.cpus, caps.memory) == (2, 8 * GIB)
    with pytest.raises(SchedulerError, match=r"memory = 5.* over the 4.* that the server allows"):
        either.submit(memory=5 * GIB)
    with pytest.raises(SchedulerError, match="queue 'short' allows on each of 2 nodes"):
        either.submit(memory=5 * GIB, nodes=2, queue="short")
    assert not either.scheduler.jobs


@pytest.mark.parametrize(("seconds", "most"), [(None, 600), (600, 600), (601, 7200), (9999, 7200)])
def test_a_routing_queue_has_the_caps_of_where_a_task_would_go(either, seconds, most):
    either.scheduler.queues["long"] = (None, 7200)
    routes = {"queue_type": "Route", "route_destinations": "short,long,normal,far@away"}
    either.scheduler.limits["normal"] = routes
    assert either.backend.caps(Resources(time=seconds)).time == most
    assert either.connect().queues[None].most == 7200


def test_the_default_queues_cap_on_jobs_binds_no_other(either):
    either.scheduler.limits["normal"] = {"max_user_queuable": 7}
    assert either.connect().jobs is None
    assert either.backend.caps(Resources()).jobs == 7
    assert either.backend.caps(Resources(queue="short")).jobs is None


def test_torque_counts_memory_for_all_of_a_jobs_nodes(tmp_path):
    with direct("torque", tmp_path) as torque:
        torque.submit(nodes=3, cpus=2, memory=GIB)
        assert torque.last.resources == {"nodes": "3:ppn=2", "mem": "3072mb"}


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("pbs", ("job_state = F", "Exit_status = -20")),
        ("torque", ("job_state = C", "exit_status = -4")),
    ],
)
def test_an_element_that_went_down_with_its_node_is_lost(name, lines):
    state = pbs_states(name, *lines, "exec_host = n7/0*2+n8/0*2")[0]
    assert (state.phase, state.cause) == (Phase.ENDED, Cause.LOST)
    assert (state.host, state.host_failed) == ("n7", True)


def test_the_least_that_a_queue_takes_and_its_cap_on_running_jobs_are_known(either):
    either.scheduler.limits["short"] = {"resources_min.mem": "2gb", "max_user_run": 5}
    caps = either.backend.caps(Resources(queue="short"))
    assert (caps.least, caps.running) == (Machine(0, 2 * GIB), 5)
    assert either.backend.caps(Resources()).least is None
