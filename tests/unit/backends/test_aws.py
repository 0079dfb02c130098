"""AWS Batch through boto3, against the stand-in."""

import os

import pytest

from swath.backends import Cause, Gpus, Phase, Resources, SchedulerError, SchedulerUnclear
from swath.model.jobs import Dependency, Until
from tests.support.standins.cloud import Refusal
from tests.support.standins.cloud_direct import IMAGE, direct
from tests.support.waiting import until

GB = 1 << 30
ROLES = {"job_role": "arn:aws:iam::1:role/job", "execution_role": "arn:aws:iam::1:role/pull"}


@pytest.fixture
def aws(tmp_path):
    with direct("aws", tmp_path) as each:
        yield each


def amounts(aws):
    requirements = aws.last.request["containerOverrides"]["resourceRequirements"]
    return {each["type"]: int(each["value"]) for each in requirements}


def test_resources_go_with_each_array_and_one_definition_serves_them_all(aws):
    aws.submit(cpus=4, memory=3 * GB, gpus=Gpus(2), time=1.5)
    assert amounts(aws) == {"VCPU": 4, "MEMORY": 3072, "GPU": 2}
    assert aws.last.request["timeout"] == {"attemptDurationSeconds": 122}
    assert aws.calls_of(aws.submit) == ["submit_job"]
    assert amounts(aws) == {"VCPU": 1, "MEMORY": 2048}
    aws.connect()
    aws.submit(container=f"docker://{IMAGE}", memory=1)
    assert len(aws.cloud.definitions) == 1


def test_another_image_or_role_or_a_deregistered_definition_makes_a_new_one(aws):
    aws.submit()
    aws.submit(container="other@sha256:0123")
    aws.cloud.definitions[0]["status"] = "INACTIVE"
    aws.connect()
    aws.submit()
    aws.connect(container_properties={"linuxParameters": {"sharedMemorySize": 64}}, **ROLES)
    aws.submit()
    assert [each["revision"] for each in aws.cloud.definitions] == [1, 1, 2, 1]
    container = aws.cloud.definitions[-1]["containerProperties"]
    assert container["linuxParameters"] == {"initProcessEnabled": True, "sharedMemorySize": 64}
    assert container["jobRoleArn"] == ROLES["job_role"]


def test_only_a_fair_share_queue_gets_a_share_and_a_priority(aws):
    aws.connect()
    assert aws.backend.unsupported == {"account", "priority", "disk", "cluster_options"}
    aws.cloud.queues["fair"], aws.cloud.page_size = {"fair_share": True}, 1
    aws.connect()
    aws.submit(queue="main", account="lab", priority=5)
    job = aws.submit(queue="arn:aws:batch:us-east-1:1:job-queue/fair", account="lab", priority=5)
    assert aws.last.request["shareIdentifier"] == "lab"
    assert aws.last.request["schedulingPriorityOverride"] == 5
    assert aws.backend.find("swath-0a1b2c3d-2") == job


@pytest.mark.parametrize(
    ("wants", "cpus", "gb"),
    [({}, 1, 2), ({"cpus": 3}, 4, 8), ({"memory": 9 * GB - 1}, 2, 9), ({"memory": 31 * GB}, 8, 32)],
)
def test_fargate_gets_the_smallest_size_that_is_enough(aws, wants, cpus, gb):
    aws.cloud.queues["main"] = {"fargate": True}
    aws.connect(**ROLES)
    aws.submit(disk=50 * GB, **wants)
    assert amounts(aws) == {"VCPU": cpus, "MEMORY": gb * 1024}
    assert aws.cloud.definitions[0]["containerProperties"]["ephemeralStorage"] == {"sizeInGiB": 50}


@pytest.mark.parametrize(
    ("details", "words"),
    [
        ({"queue": None}, "no default queue. Name one with --queue. Choose from: main, small"),
        ({"queue": "mian"}, "'mian' does not exist in us-east-1. Did you mean 'main'"),
        ({"queue": "off"}, "'off' is disabled"),
        ({"container": None}, "Name one with --container"),
        ({"container": "tools.sif"}, "only from a registry"),
        ({"container_options": ["--privileged"]}, "container_properties"),
        ({"gpus": Gpus(1, "a100")}, "GPU model a100"),
        ({"priority": -1}, "from 0 to 9999"),
        ({"command": "#" * 8000}, "too long for AWS Batch"),
        ({"queue": "small", "gpus": Gpus(1)}, "Fargate, which has no GPUs"),
        ({"queue": "small", "cpus": 33}, "at most 32 cpus and 244 GB"),
        ({"queue": "small", "disk": 201 * GB}, "at most 200 GB"),
        ({"after": [Dependency("a", Until.END)]}, "wait for one that may fail"),
        ({"after": [Dependency("a", Until.SUCCESS)] * 21}, "at most 20 others"),
    ],
)
def test_what_cannot_run_is_refused_before_anything_is_made(aws, details, words):
    aws.cloud.queues |= {"off": {"state": "DISABLED"}, "small": {"fargate": True}}
    aws.connect(**ROLES)
    with pytest.raises(SchedulerError, match=words):
        aws.submit(**{"queue": "main", **details})
    assert not aws.cloud.jobs and not aws.cloud.definitions


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"AWS_REGION": ""}, r"no AWS region is set. Set region under \[backend.aws\]"),
        ({"AWS_REGION": "eu west"}, "eu west"),
        ({"AWS_ACCESS_KEY_ID": ""}, "no AWS credentials. Run `aws configure`"),
        ({"AWS_ACCESS_KEY_ID": "stale"}, "security token included in the request is invalid"),
        ({"AWS_PROFILE": "lab"}, r"profile \(lab\) could not be found"),
    ],
)
def test_a_missing_region_or_credentials_is_named(aws, variables, words):
    os.environ.update(variables)
    with pytest.raises(SchedulerError, match=words):
        aws.connect()


def test_an_account_that_is_not_set_up_is_told_what_it_lacks(aws):
    aws.connect(container_properties={"privilege": True})
    with pytest.raises(SchedulerError, match=r'Unknown parameter.*"privilege"'):
        aws.submit()
    aws.cloud.queues = {"main": {"fargate": True}}
    aws.connect()
    with pytest.raises(SchedulerError, match="needs execution_role and job_role"):
        aws.submit()
    aws.cloud.queues = {"models": {"type": "SAGEMAKER_TRAINING"}}
    with pytest.raises(SchedulerError, match=r"no job queue for EC2, .* in us-east-1"):
        aws.connect()


def test_a_server_error_is_not_answered_with_a_second_submission(aws):
    aws.cloud.mishaps["submit_job"] = [Refusal(500, "ServerException", "Internal error")]
    with pytest.raises(SchedulerUnclear):
        aws.submit()
    assert aws.cloud.calls.count("submit_job") == 1


@pytest.mark.parametrize(
    ("reason", "cause", "lasting"),
    [
        ("fargate spot", Cause.LOST, False),
        ("image", Cause.START, True),
        ("pull limit", Cause.START, False),
    ],
)
def test_only_an_image_that_does_not_exist_is_a_lasting_failure(aws, reason, cause, lasting):
    job = aws.submit()
    aws.cloud.kill(aws.last.elements[0], reason)
    assert (aws.states(job)[0].cause, aws.states(job)[0].lasting) == (cause, lasting)


@pytest.mark.parametrize("size", [1, 2])
def test_a_job_that_fits_no_instance_is_worth_a_word(aws, size):
    job = aws.submit(size=size)
    assert not aws.states(job)[0].notable
    aws.last.remark = "MISCONFIGURATION:JOB_RESOURCE_REQUIREMENT - no instance is large enough"
    state = aws.states(job)[0]
    assert (state.phase, state.words, state.notable) == (Phase.PENDING, aws.last.remark, True)


def test_counts_that_lag_hide_no_cause_once_the_parent_has_failed(aws):
    aws.cloud.counts_lag = True
    job = aws.submit(size=2)
    aws.cloud.kill(aws.last.elements[0], "memory")
    aws.cloud.end(aws.last.elements[1], 0)
    assert {n: state.cause for n, state in aws.states(job).items()} == {0: Cause.MEMORY, 1: None}


def test_a_child_that_outlasts_its_terminated_parent_still_lives(aws, tmp_path):
    gate = tmp_path / "gate"
    command = f"trap '' TERM; touch {gate}.$index; until [ -e {gate} ]; do sleep 0.05; done"
    job = aws.submit(command, size=2)
    aws.start()
    until(lambda: len(list(tmp_path.glob("gate.*"))) == 2)
    aws.backend.cancel(job)
    assert Phase.ENDED not in [state.phase for state in aws.states(job).values()]
    gate.touch()
    aws.wait()
    assert {state.phase for state in aws.states(job).values()} == {Phase.ENDED}


def test_one_child_can_be_ended_alone(aws):
    aws.backend.cancel(aws.submit(), [1])
    assert [element.is_over for element in aws.last.elements] == [False, True, False]


@pytest.mark.parametrize(
    ("until_", "size", "ran"),
    [(Until.PARTNER, 3, [1, 2]), (Until.SUCCESS, 3, []), (Until.PARTNER, 1, [])],
)
def test_followers_of_a_failure_leave_the_queue_and_other_partners_run(aws, until_, size, ran):
    first = aws.submit("[ $index != 0 ]", size=size)
    aws.run("echo ran", size=size, after=[Dependency(first, until_)])
    assert [element.index for element in aws.last.elements if element.output] == ran


def test_a_queue_of_managed_instances_gets_ecs_properties_and_its_deaths_are_explained(aws):
    aws.cloud.queues["main"] = {"type": "ECS_MANAGED_INSTANCES"}
    aws.connect(container_properties={"volumes": [{"name": "a"}], "privileged": True}, **ROLES)
    job = aws.submit("echo no Python; exit 97", size=2, cpus=4)
    [task] = aws.cloud.definitions[0]["ecsProperties"]["taskProperties"]
    assert (task["taskRoleArn"], task["volumes"]) == (ROLES["job_role"], [{"name": "a"}])
    assert task["containers"][0]["privileged"]
    [override] = aws.last.request["ecsPropertiesOverride"]["taskProperties"][0]["containers"]
    assert {"type": "VCPU", "value": "4"} in override["resourceRequirements"]
    aws.cloud.kill(aws.last.elements[0], "memory")
    aws.start()
    aws.wait()
    killed, failed = aws.states(job).values()
    assert (killed.cause, failed.cause) == (Cause.MEMORY, Cause.START)
    assert "no Python" in failed.words


def test_only_fargate_caps_an_element(aws):
    aws.cloud.queues["small"] = {"fargate": True}
    assert aws.backend.caps(Resources(queue="main")) is None
    caps = aws.backend.caps(Resources(queue="small"))
    assert (caps.cpus, caps.memory, caps.set_by["cpus"]) == (32, 244 * GB, "Fargate")
