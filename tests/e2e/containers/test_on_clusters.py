"""What a container needs on a cluster's node: the job's GPUs, cores, folders and signals."""

import os
import shutil
from contextlib import suppress
from types import SimpleNamespace

import psutil
import pytest

from swath.runner.containers import images
from tests.support.tester import as_tester_with_image
from tests.support.waiting import until

# As Docker's daemon does, it finds GPUs among all of the node's. It prints the ones that CUDA uses.
_DOCKER = """\
#!/usr/bin/env python3
import csv, os, sys
if sys.argv[1] == "run":
    node = ["GPU-aaaa-0", "GPU-bbbb-1", "GPU-cccc-2", "GPU-dddd-3"]
    [wanted] = [word.removeprefix("--gpus=") for word in sys.argv if word.startswith("--gpus")]
    [field] = next(csv.reader([wanted]))
    names = node if field == "all" else field.removeprefix("device=").split(",")
    inside = sorted(node[int(name)] if name.isdigit() else name for name in names)
    os.execve("/bin/bash", sys.argv[-2:], {"INSIDE": " ".join(inside)})
"""
_USED = "gpus=($INSIDE); for n in ${CUDA_VISIBLE_DEVICES/,/ }; do echo ${gpus[n]}; done # {}"
# Singularity 3.8 has neither flag, and refuses what it does not know.
_OLD_SINGULARITY = """\
#!/bin/bash
for word; do
  case $word in --no-eval | --mount*) echo "Error: unknown flag: ${word%%=*}" >&2; exit 1; esac
done
exec env -i "${@: -2}"
"""


def install(user, name, script):
    user.write(f"bin/{name}", script).chmod(0o755)
    user.environment["PATH"] = f"{user.folder}/bin:{os.environ['PATH']}"


@pytest.mark.parametrize(
    ("variables", "has_smi"),
    [
        ({"CUDA_VISIBLE_DEVICES": "0,1"}, True),
        ({"CUDA_VISIBLE_DEVICES": "0,1", "SLURM_JOB_GPUS": "1,3"}, False),
        ({"CUDA_VISIBLE_DEVICES": "GPU-bbbb,GPU-dddd"}, True),
    ],
)
def test_docker_gets_the_gpus_to_which_the_job_is_confined(user, variables, has_smi):
    install(user, "docker", _DOCKER)
    listing = "printf '0, GPU-bbbb-1\\n1, GPU-dddd-3\\n'" if has_smi else "exit 9"
    install(user, "nvidia-smi", f"#!/bin/bash\n{listing}")
    exports = " ".join(f"{name}={value}" for name, value in variables.items())
    flags = ("--container-engine", "docker", "--container", "a:1", "--setup", f"export {exports}")
    both = ["GPU-bbbb-1", "GPU-dddd-3"]
    assert user.swath("map", *flags, "--gpus", "2", _USED, ":::", "a").lines == both


def test_an_amd_node_starts_the_container(user, engine, image):
    spy = f'#!/bin/bash\necho "$@" >> "{user.folder}/words"\n'
    real = shutil.which(engine.name, path=user.environment["PATH"])
    # This machine has no such device, and an engine refuses one that is missing.
    spy += 'for word; do shift; [ "$word" = --device=/dev/kfd ] || set -- "$@" "$word"; done\n'
    user.write(f"bin/{engine.name}", f'{spy}exec {real} "$@"').chmod(0o755)
    user.environment["PATH"] = f"{user.folder}/bin:{user.environment['PATH']}"
    flags = (*engine.flags, "--container", str(image), "--setup", "export ROCR_VISIBLE_DEVICES=1")
    done = user.swath("map", *flags, "--gpus", "1", "echo $ROCR_VISIBLE_DEVICES", ":::", "x")
    assert done.lines == ["1 x"]
    words = " ".join(user.lines_of("words")).split()
    assert ("--rocm" if engine.name == "apptainer" else "--device=/dev/kfd") in words
    assert not {"--nv", "--device=nvidia.com/gpu=all"} & set(words)


def test_an_old_singularity_starts_the_container(user):
    install(user, "singularity", _OLD_SINGULARITY)
    user.write("a.sif", "")
    flags = ("--container-engine", "singularity", "--container", "a.sif")
    assert user.swath("map", *flags, "echo", ":::", "ran").lines == ["ran"]


@pytest.mark.parametrize("engine", ["apptainer"], indirect=True)
def test_apptainer_runs_no_part_of_a_folders_name(user, engine, image, home):
    user.folder = user.folder.rename(user.folder.with_name("$(exit 7; echo)`false` ${unset?}"))
    user.environment["PWD"] = str(user.folder)
    flags = (*engine.flags, "--container", str(image))
    done = user.swath("map", *flags, 'echo "$APPTAINER_BIND"', ":::", "1")
    assert str(user.folder) in done.lines[0]


@pytest.mark.parametrize("engine", ["podman"], indirect=True)
def test_podman_starts_on_a_node_that_lacks_the_logins_folder(user, engine, image, home):
    tester, image = as_tester_with_image(image, home, user)
    tester.environment["XDG_RUNTIME_DIR"] = "/run/user/of-the-login-node"
    try:
        done = tester.swath(
            "map", *engine.flags, "--container", str(image), "cat", ":::", "/etc/image"
        )
    finally:
        for pause in (home / "tester").rglob("pause.pid"):  # Podman leaves it behind
            psutil.Process(int(pause.read_text())).kill()
    assert done.lines == ["in the image"]


def test_the_jobs_cores_and_temporary_folder_hold_inside(user, engine, image, home):
    (home / "the job's").mkdir()
    setup = f'export OMP_NUM_THREADS=2 GOMAXPROCS=2 NCPUS=2 TMPDIR="{home}/the job\'s"'
    command = 'echo $OMP_NUM_THREADS $GOMAXPROCS $NCPUS; echo {} > "$(mktemp)"'
    flags = (*engine.flags, "--container", str(image), "--setup", setup)
    assert user.swath("map", *flags, command, ":::", "kept").lines == ["2 2 2"]
    assert [path.read_text() for path in (home / "the job's").iterdir()] == ["kept\n"]


def test_a_task_has_its_grace_and_goes_on_from_its_checkpoint(user, engine, image, home):
    command = (
        'cd "$SWATH_CHECKPOINT"; cat saved 2>/dev/null && exit; '
        "trap 'echo term >> got' TERM; until [ -e got ]; do sleep 0.1; done; "
        "sleep 6; cp got saved; exit 1 # {}"
    )
    flags = (*engine.flags, "--container", str(image), "--store", str(home / "elsewhere"))
    flags += (
        "--checkpoint",
        "--time",
        "5s",
        "--grace",
        "10m",
        "--retries",
        "3",
    )  # for a slow start
    assert user.swath("map", *flags, command, ":::", "1").lines == ["term"]


def test_the_grace_outlasts_an_engine_that_a_scheduler_signals_too(user, engine, image):
    command = (
        "trap 'echo term >> got' TERM; until [ -e got ]; do sleep 0.1; done; "
        "until [ -e signalled ]; do sleep 0.1; done; sleep 6; echo {} > saved"
    )
    flags = (*engine.flags, "--container", str(image), "--time", "15s", "--grace", "10m")
    driver = user.start_swath("map", *flags, command, ":::", "whole")
    until(lambda: user.lines_of("got"))
    for process in psutil.Process(driver.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if process.name() == "starter" or process.cmdline()[-1].endswith("/0/run"):
                process.terminate()
    user.write("signalled", "")
    user.finish(driver, code=1)
    assert (user.lines_of("got"), user.lines_of("saved")) == (["term"], ["whole"])


@pytest.mark.on("slurm")
def test_slurms_warning_and_its_sigterm_each_reach_the_task_once(site, user, engine, image):
    command = (
        '[ -e "$SWATH_CHECKPOINT/saved" ] && exit; '
        "trap 'echo warned >> got' USR1; trap 'echo term >> got' TERM; echo $SLURM_JOB_ID >> job; "
        "until grep -qs term got; do sleep 0.1; done; "
        'touch "$SWATH_CHECKPOINT/saved"; while :; do sleep 0.1; done # {}'
    )
    flags = (*engine.flags, "--container", str(image), "--checkpoint", "--time", "1h")
    driver = site.start_map(*flags, "--cluster-options=--signal=B:USR1@60", command, ":::", "1")
    [job] = until(lambda: user.lines_of("job"))
    user.run("scancel", "--batch", "--signal=USR1", job)
    until(lambda: user.lines_of("got"))
    user.run("scancel", job)
    user.finish(driver)
    assert (user.lines_of("job"), user.lines_of("got")) == ([job], ["warned", "term"])


@pytest.mark.parametrize("date", [0, 2**32])
@pytest.mark.parametrize("touches", [0, 100])
def test_a_pull_is_taken_over_only_when_its_claim_is_no_longer_touched(
    tmp_path, monkeypatch, date, touches
):
    claim, naps, pulls = tmp_path / "claim", [], []
    claim.touch()

    def nap(_):
        naps.append(1)
        os.utime(claim, (0, date + min(len(naps), touches)))

    monkeypatch.setattr(images, "time", SimpleNamespace(sleep=nap))
    images._once(str(claim), lambda: bool(pulls), pulls.append)
    assert touches + 30 < len(naps) < touches + 60
