"""Tasks that share a machine: their GPUs, slots and threads. The GPUs are only names."""

import os

import pytest

from tests.support.waiting import until

CUDA = "CUDA_VISIBLE_DEVICES"
# Runs spare each other's GPUs, so tests that run side by side need names of their own.
A, B, C = (f"{os.getpid()}{n}" for n in range(3))
# It fails if another task holds its slot or one of its GPUs.
HOLD = (
    "held=$(echo slot$SWATH_SLOT ${CUDA_VISIBLE_DEVICES//,/ }); mkdir $held || exit; "
    "echo $held | tee -a began; %s; rmdir $held # {}"
)
UNTIL_TOLD = HOLD % "until [ -e go ]; do sleep 0.02; done"


def together(count):
    return HOLD % f"until [ $(wc -l <began) -ge {count} ]; do sleep 0.02; done"


@pytest.mark.parametrize("flags", [[], ["--pack", "2"], ["--pack", "8"], ["--group", "1"]])
def test_tasks_get_their_own_gpus_and_wait_when_none_is_free(user, flags):
    user.environment[CUDA] = f"{A},{B},GPU-{A},GPU-{B},{C}"
    done = user.swath("map", "-j8", "--gpus", "2", *flags, "--count", "12", together(2))
    assert {line.partition(" ")[2] for line in done.lines} == {f"{A} {B}", f"GPU-{A} GPU-{B}"}
    assert {line.split()[0] for line in done.lines} == {"slot1", "slot2"}
    assert "no use for" not in done.stderr


def test_a_detached_run_shares_them_too(user):
    user.environment[CUDA] = f"{A},{B},{C}"
    run = user.swath("submit", "-j8", "--gpus", "1", "--group", "1", "--count", "9", together(3))
    user.swath("wait", run.lines[0])
    assert set(user.lines_of("began")) <= {f"slot{s} {g}" for s in (1, 2, 3) for g in (A, B, C)}


def test_a_new_driver_knows_what_a_dead_ones_tasks_hold(user):
    user.environment[CUDA] = f"{A},{B},{C}"
    flags = ("--resume", "--gpus", "1", "--count", "3", UNTIL_TOLD)
    first = user.start_swath("map", "-j2", *flags)
    until(lambda: len(user.lines_of("began")) == 2)
    first.kill()
    first.wait()
    second = user.start_swath("map", "-j3", *flags)
    until(lambda: len(user.lines_of("began")) == 3 or second.poll() is not None)
    user.write("go", "")
    assert user.finish(second).lines == [f"slot1 {A}", f"slot2 {B}", f"slot3 {C}"]


def test_a_second_run_prefers_the_gpus_that_the_first_leaves(user):
    user.environment[CUDA] = f"GPU-{os.getpid()}-a,GPU-{os.getpid()}-b"
    first = user.start_swath("map", "--gpus", "1", UNTIL_TOLD, ":::", "x")
    until(lambda: user.lines_of("began"))
    second = user.swath("map", "--gpus", "1", f"echo ${CUDA} # {{}}", ":::", "x")
    user.write("go", "")
    assert (user.finish(first).lines[0][-1], second.lines[0][-1]) == ("a", "b")


def test_more_gpus_than_there_are_is_refused_unless_there_are_none(user):
    words = ("map", "--gpus", "3", f'echo "[${CUDA}]" # {{}}', ":::", "x")
    user.environment[CUDA] = "0,1"
    assert "gpus = 3 is more than the 2 that swath" in user.swath(*words, code=2).stderr
    user.environment[CUDA] = ""
    assert user.swath(*words).lines == ["[]"]


def test_slots_are_distinct_within_a_local_run_and_stay_within_its_limit(user):
    done = user.swath("map", "-j5", "--count", "200", together(5))
    assert set(done.lines) == {f"slot{n}" for n in range(1, 6)}


@pytest.mark.on("slurm")
def test_slots_are_distinct_within_an_element(site):
    done = site.map("--pack", "2", "--group", "6", "--count", "6", together(2))
    assert set(done.lines) == {"slot1", "slot2"}


THREADS = "echo ${OMP_NUM_THREADS--} ${OPENBLAS_NUM_THREADS--} ${MKL_NUM_THREADS--} # {}"


@pytest.mark.parametrize(
    ("flags", "variables", "expected"),
    [
        ([], {}, "1 1 1"),
        (["-j1"], {}, "- - -"),
        ([], {"MKL_NUM_THREADS": "7"}, "1 1 7"),
        ([], {"OMP_NUM_THREADS": "7"}, "7 - -"),  # which the others follow
        (["--env", "OMP_NUM_THREADS=7"], {}, "7 - -"),
        (["--env", "MKL_NUM_THREADS=7"], {}, "1 1 7"),
        (["--setup", "export OMP_NUM_THREADS=7"], {}, "7 - -"),
    ],
)
def test_threads_follow_cpus_unless_the_user_has_set_them(user, flags, variables, expected):
    kept = {name: text for name, text in user.environment.items() if "THREADS" not in name}
    user.environment = kept | variables
    assert user.swath("map", *flags, THREADS, ":::", "x").lines == [expected]


@pytest.mark.on("slurm", "htcondor")
def test_a_pack_gets_threads_for_each_task_and_not_for_all(site):
    done = site.map("--pack", "2", "--group", "2", "--cpus", "1", "--count", "2", THREADS)
    assert done.lines == ["1 1 1"] * 2


def test_local_keeps_to_the_cores_that_it_is_bound_to(user):
    bound = ("taskset", "-c", str(min(os.sched_getaffinity(0))), user.python, "-m", "swath", "map")
    assert set(user.run(*bound, "--count", "20", HOLD % ":").lines) == {"slot1"}
    assert "--max-cpus 1," in user.run(*bound, "--cpus", "2", "true", ":::", "x", code=2).stderr
