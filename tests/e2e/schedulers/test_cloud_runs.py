"""Whole runs on the clouds' stand-ins, from nodes that share only the bucket."""

import json
import os
import zipfile
from importlib.metadata import distribution

import pytest

from swath.runner.leftovers.processes import memory_kills
from tests.support import sites
from tests.support.sites.aws import IMAGE
from tests.support.standins.cloud_visits import FOR_SHELL_TASKS, python_with
from tests.support.waiting import until

on_both = pytest.mark.on(*sites.CLOUDS)

PIPELINE = """
import swath
from units import UNIT

@swath.shell(output="large")
def grow(seed: swath.File):
    return 'for n in {1..300}; do echo "$(<"$seed")"; done > large'

@swath.python
def measure(large: swath.File):
    return f"{len(open(large).read())} {UNIT}"

def main():
    return (swath.Channel.from_glob("seeds/*") | grow | measure).view()
"""


def install_swath_on_nodes(site):
    packages = (*FOR_SHELL_TASKS, "swath", "cloudpickle", "msgspec", "psutil", "platformdirs")
    programs = python_with((*packages, "pytimeparse2"), site.cloud.folder / "with swath")
    site.cloud.programs = site.cloud.images[IMAGE] = programs


@pytest.mark.on("google")
def test_a_command_is_told_that_the_folder_is_missing_and_an_executor_is_not(site, user):
    install_swath_on_nodes(site)
    assert "does not see this folder" in site.map("--count", "1", "echo").stderr
    code = "import swath\nwith swath.Executor(on='google') as pool: print(*pool.map(abs, [-1]))"
    done = user.run(user.python, "-c", code)
    assert done.lines == ["1"]
    assert "does not see this folder" not in done.stderr


@on_both
def test_inputs_large_files_and_python_tasks_travel_by_the_bucket_but_no_secret(site, user):
    install_swath_on_nodes(site)
    user.write("pipeline.py", PIPELINE)
    user.write("units.py", "UNIT = 'letters'")
    user.write("seeds/a", "a" * 999)
    user.environment["PASSWORD"] = "known-to-the-caller"
    assert user.swath("run", "pipeline.py", "--on", site.on).lines == ["300000 letters"]
    sent = [job.request for job in site.cloud.jobs.values()], getattr(site.cloud, "definitions", 0)
    for data in (json.dumps(sent).encode(), *site.bucket.objects().values()):
        for secret in (b"known-to-the-caller", b"testing-secret", b"dummy-token"):
            assert secret not in data


@on_both
def test_a_spot_loss_costs_no_retry_and_spares_the_rest_of_the_array(site, user):
    command = "echo {} >> started; until [ -e gate ]; do sleep 0.1; done; echo {} $SWATH_ATTEMPT"
    driver = site.start_map("--group", "1", "--count", "2", site.at_board(command))
    until(lambda: len(site.notes("started")) == 2)
    [job] = site.cloud.jobs.values()
    site.cloud.kill(job.elements[0], "spot")
    until(lambda: len(site.notes("started")) == 3)
    (site.board / "gate").touch()
    assert user.finish(driver).lines == ["0 1", "1 1"]
    assert sorted(site.notes("started")) == ["0", "0", "1"]
    assert job.elements[1].killed_for is None


@pytest.mark.on("aws")
def test_a_container_over_its_memory_is_tried_again_with_more(site, user):
    hog = "x = b'x' * 150 * 2**20; import time; time.sleep(600 * ($SWATH_ATTEMPT == 1))"
    flags = ("--memory", "120M,1G", "--retries", "1", "--count", "1")
    done = site.map(*flags, f'python3 -c "{hog}"; echo {{}} $SWATH_MEMORY_MB')
    assert done.lines == ["0 1024"]
    assert [job.elements[0].killed_for for job in site.cloud.jobs.values()] == ["memory", None]
    assert len(site.cloud.definitions) == 1


def test_the_kernels_kill_of_one_task_is_seen_from_inside_a_container(tmp_path):
    (tmp_path / "cgroup").write_text("4:memory:/ecs/task/container\n")
    (tmp_path / "memory").mkdir()
    (tmp_path / "memory/memory.oom_control").write_text("oom_kill_disable 0\noom_kill 2\n")
    assert memory_kills(str(tmp_path / "cgroup"), str(tmp_path)) == 2


@pytest.mark.on("aws")
def test_children_whose_states_lag_behind_their_logs_are_left_alone(site, user):
    site.cloud.counts_frozen = True
    command = "[ {} != 2 ] || until [ -e gate ]; do sleep 0.1; done; echo {}"
    flags = ("--poll", "0.1s", "--group", "1", "--count", "3")
    driver = site.start_map(*flags, site.at_board(command))
    assert [driver.stdout.readline() for _ in range(2)] == [b"0\n", b"1\n"]
    polls = site.cloud.calls.count("describe_jobs")
    until(lambda: site.cloud.calls.count("describe_jobs") > polls + 5)
    assert "terminate_job" not in site.cloud.calls
    (site.board / "gate").touch()
    user.finish(driver)


@on_both
def test_what_could_never_start_is_one_message_with_the_first_array(site):
    flags, reason = {
        "aws": (("--container", "lab/absent:1"), "manifest for lab/absent:1 not found"),
        "google": (("--cluster-options", "machine_type=z9"), "z9 was not found"),
    }[site.on]
    [message] = site.map(*flags, "--count", "1", "echo", code=2).stderr.splitlines()
    assert message.startswith("swath: no task of map can start: ")
    assert message.endswith(reason)
    assert len(site.cloud.jobs) == 1


@pytest.mark.on("aws")
def test_after_each_is_n_to_n_and_a_follower_cut_otherwise_is_refused(site, user):
    site.cloud.paused = True
    submit = ("submit", "--on", "aws", "--count", "4")
    [first] = user.swath(*submit, "echo").lines
    user.swath(*submit, "--after-each", first, "echo")
    before, follower = site.cloud.jobs.values()
    assert follower.request["dependsOn"] == [{"jobId": before.id, "type": "N_TO_N"}]
    done = user.swath(*submit, "--after-each", first, "--group", "2", "echo", code=2)
    assert "the same group and array" in done.stderr
    assert len(site.cloud.jobs) == 2


@pytest.mark.on("google")
def test_a_dependency_is_refused_by_name(site, user):
    site.cloud.paused = True
    submit = ("submit", "--on", "google", "--count", "2")
    [first] = user.swath(*submit, "echo").lines
    done = user.swath(*submit, "--after-each", first, "echo", code=2)
    assert "on google, a job cannot wait for another" in done.stderr
    assert f"after_each {first}" in done.stderr
    user.swath("cancel", first)
    assert len(site.cloud.jobs) == 1 and not site.queued()


@on_both
def test_doctor_reports_on_a_node(site, user):
    found = json.loads(user.swath("doctor", "--on", site.on, "--json").stdout)
    assert found["schedulers"] == {site.on: {"answers": True, "reason": None}}
    job = found["job"]
    assert (job["ok"], job["python"]) == (True, str(site.programs / "python3"))
    assert not job["python_tasks"]


@on_both
def test_a_folder_is_refused_as_the_store(site, user):
    done = site.map("--store", "here", "--count", "1", "echo", code=2)
    assert f"--store {site.bucket.url[:5]}BUCKET" in done.stderr
    assert not site.cloud.jobs and not list(user.folder.iterdir())


@pytest.mark.on("aws")
def test_an_image_without_the_buckets_client_is_named_though_it_cannot_reach_the_bucket(site):
    site.cloud.images[IMAGE] = python_with((), site.cloud.folder / "bare")
    done = site.map("--group", "1", "--count", "4", "echo", code=2)
    assert done.stderr.count("No module named 'obstore'") == 1


@pytest.mark.on("google")
def test_a_vm_installs_the_buckets_client_once(site):
    folder = site.cloud.folder
    site.cloud.programs = python_with(("pip",), folder / "vm")
    for name in FOR_SHELL_TASKS:
        rebuild_wheel(distribution(name), folder / "wheels")
    site.cloud.node_variables |= {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(folder / "wheels"),
        "PIP_LOG": str(folder / "pip.log"),
    }
    assert site.map("--group", "1", "--count", "2", "echo").lines == ["0", "1"]
    assert (folder / "pip.log").read_text().count("Successfully installed") == 1


def rebuild_wheel(installed, folder):
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(
        folder / f"{installed.name}-{installed.version}-py3-none-any.whl", "w"
    ) as wheel:
        for path in installed.files:
            if path.suffix != ".pyc":
                wheel.write(path.locate(), path)
