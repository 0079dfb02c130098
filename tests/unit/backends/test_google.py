"""Google Batch through its client library, against the stand-in."""

import os

import pytest

from swath.backends import Cause, Gpus, Phase, Resources, SchedulerError
from swath.model.jobs import Dependency, Until
from tests.support.standins.cloud_direct import IMAGE, direct

GB = 1 << 30
STANDARD, SPOT = 1, 2  # the client sends enums as numbers


@pytest.fixture
def google(tmp_path):
    with direct("google", tmp_path) as each:
        yield each


def instances(google):
    return google.last.request["allocationPolicy"]["instances"][0]


def machine(name):
    return {"cluster_options": (f"machine_type={name}",)}


def test_an_array_is_one_job_named_by_its_tag_with_its_resources(google):
    wants = {"cpus": 4, "memory": 3 * GB, "disk": 50 * GB, "time": 60, "priority": 7}
    job = google.submit(size=30, throttle=5, gpus=Gpus(2, "nvidia-l4"), **wants)
    assert list(google.cloud.jobs) == [job] == ["swath-0a1b2c3d-1"]
    [group] = google.last.request["taskGroups"]
    assert (group["taskCount"], group["parallelism"], group["taskCountPerNode"]) == ("30", "5", "1")
    sizes = {"cpuMilli": "4000", "memoryMib": "3072", "bootDiskMib": "51200"}
    assert group["taskSpec"]["computeResource"] == sizes
    assert group["taskSpec"]["maxRunDuration"] == "780s"
    assert google.last.request["priority"] == "7"
    assert instances(google)["policy"]["accelerators"] == [{"type": "nvidia-l4", "count": "2"}]
    assert instances(google)["installGpuDrivers"]
    google.submit(size=6000, throttle=6000)
    assert google.last.throttle == 5000


def test_machines_come_from_the_settings_and_a_process_may_choose_others(google):
    network = {"networkInterfaces": [{"network": "global/networks/lab"}]}
    settings = {"service_account": "jobs@example.org", "allocation_policy": {"network": network}}
    google.connect(spot=True, machine_type="e2-standard-2", boot_image="lab-image", **settings)
    google.submit()
    assert instances(google)["policy"] == {
        "machineType": "e2-standard-2",
        "provisioningModel": SPOT,
        "bootDisk": {"image": "lab-image"},
    }
    assert google.last.request["allocationPolicy"]["network"] == network
    assert google.last.request["allocationPolicy"]["serviceAccount"]["email"] == "jobs@example.org"
    google.submit(cluster_options=("spot=false", "machine_type=g2-standard-4"), gpus=Gpus(1))
    policy = instances(google)["policy"]
    assert (policy["machineType"], policy["provisioningModel"]) == ("g2-standard-4", STANDARD)


@pytest.mark.parametrize(
    ("details", "words"),
    [
        ({"gpus": Gpus(2)}, "as in nvidia-tesla-t4:2"),
        ({"gpus": Gpus(1), **machine("n2-standard-8")}, "which n2-standard-8 does not"),
        ({"gpus": Gpus(4), **machine("a2-highgpu-1g")}, "gpus = 4 is over the 1 that"),
        ({"gpus": Gpus(2), **machine("g2-standard-32")}, "gpus = 2 is over the 1 that"),
        ({"whole_node": True}, "Set machine_type"),
        ({"time": 15 * 86400}, "after 14 days"),
        ({"priority": 100}, "from 0 to 99"),
        ({"cluster_options": ("machine-type=x",)}, "Did you mean 'machine_type'"),
        ({"cluster_options": ("spot=maybe",)}, "true or false"),
        ({"after": [Dependency("a", Until.PARTNER)]}, "cannot express after or after_each"),
    ],
)
def test_what_cannot_run_is_refused(google, details, words):
    with pytest.raises(SchedulerError, match=words):
        google.submit(**details)
    assert not google.cloud.jobs


def test_a_mistake_in_the_allocation_policy_is_named(google):
    google.connect(allocation_policy={"netwrok": {}})
    with pytest.raises(SchedulerError, match=r'\[backend.google\].*no field named "netwrok"'):
        google.submit()


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"CLOUDSDK_BATCH_LOCATION": ""}, r"no Google Cloud region.*\[backend.google\]"),
        ({"CLOUDSDK_BATCH_LOCATION": "mars"}, "demo-project/locations/mars: Permission denied"),
        ({"GOOGLE_CLOUD_PROJECT": ""}, "no Google Cloud project"),
        ({"GOOGLE_APPLICATION_CREDENTIALS": ""}, "none were found. Run `gcloud auth"),
        ({"GOOGLE_APPLICATION_CREDENTIALS": "/no/key.json"}, "/no/key.json was not found"),
    ],
)
def test_a_missing_region_project_or_credentials_is_named(google, variables, words):
    os.environ.update(variables, PATH=os.devnull)  # the library would ask gcloud for a project
    with pytest.raises(SchedulerError, match=words):
        google.connect()


def test_a_second_submission_of_one_tag_makes_no_second_job(google):
    job = google.job()
    assert google.backend.submit(job) == google.backend.submit(job)
    assert len(google.cloud.jobs) == 1


def test_a_job_that_fails_before_it_has_tasks_gives_its_reason_to_every_element(google):
    states = google.states(google.submit(cluster_options=("machine_type=z9",)))
    assert len(states) == 3
    for state in states.values():
        assert (state.phase, state.cause, state.lasting) == (Phase.ENDED, Cause.START, True)
        assert state.words.endswith("z9 was not found")


def test_a_lack_of_quota_is_worth_a_word_and_may_pass(google):
    job = google.submit()
    assert not google.states(job)[0].notable
    google.last.remark = why = "Batch Error: code - CODE_GCE_QUOTA_EXCEEDED, Quota 'CPUS' exceeded"
    state = google.states(job)[0]
    assert (state.phase, state.words, state.notable) == (Phase.PENDING, why, True)
    google.cloud.fail_without_tasks(google.last, why)
    state = google.states(job)[0]
    assert (state.phase, state.words, state.lasting) == (Phase.ENDED, why, False)


def test_a_job_that_the_list_lacks_is_not_taken_for_gone(google):
    jobs = [google.submit() for _ in range(6)]
    google.cloud.unlisted, google.cloud.page_size = {jobs[-1]}, 2
    assert list(map(len, google.backend.states(jobs).values())) == [3] * 6


def test_one_element_is_never_ended_at_the_cost_of_the_others(google):
    google.backend.cancel(google.submit(), [1])
    assert "cancel_job" not in google.cloud.calls


def test_batch_pulls_the_image_before_the_job_script_which_runs_even_if_it_cannot(google):
    google.cloud.images[IMAGE] = ["echo", "pulled"]
    google.run("echo script", size=1, container=f"docker://{IMAGE}")
    assert google.last.elements[0].output == "pulled\nscript\n"
    google.run("echo script", size=1, container="no/such:image")
    assert google.last.elements[0].output == "script\n"


@pytest.mark.parametrize(
    ("name", "gpus"),
    [("g2-standard-24", 2), ("g4-standard-384", 8), ("a3-ultragpu-8g-nolssd", 8), ("g9-x-4", None)],
)
def test_the_gpus_that_come_with_a_machine_type_are_its_cap(google, name, gpus):
    google.submit(gpus=Gpus(2), **machine(name))
    assert google.backend.caps(Resources(gpus=Gpus(2), **machine(name))).gpus == gpus


def test_a_whole_node_is_a_vm_to_itself(google):
    assert google.connect(machine_type="n2-standard-32").gives_whole_nodes
    google.submit(whole_node=True)
    assert google.last.request["taskGroups"][0]["taskCountPerNode"] == "1"
