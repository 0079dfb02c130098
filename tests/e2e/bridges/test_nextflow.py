"""Nextflow's own calls and a wrapper script of its shape, as its source has them.

Real Nextflow does not run here. It fails a task that has begun, has no exit file and is not listed
as alive. So a task must show as R for as long as it runs.
"""

import pytest

from tests.e2e.bridges.wrapping import text_of, wrap

WRAPPER = """#!/bin/bash
#SBATCH -J nf-{process}_({tag})
#SBATCH -o "{folder}/.command.log"
#SBATCH --no-requeue
#SBATCH --signal B:USR2@30
#SBATCH -c 2
#SBATCH -t 00:10:00
#SBATCH --mem {memory}M
#SBATCH --nice=3 --comment "a b"
NXF_CHDIR="{folder}"
set -eu
finish() {{ printf %s "${{status:-$?}}" > "{folder}/.exitcode"; exit "$(cat .exitcode)"; }}
trap finish EXIT
trap 'set +e; kill $pid' TERM INT USR2
trap '' USR1
cd "$NXF_CHDIR"
touch .command.begin
set +e
/bin/bash -ue .command.sh > .command.out 2> .command.err &
pid=$!
wait $pid || status=$?
"""
ARRAY = """#!/bin/bash
#SBATCH --array 0-1
#SBATCH -J nf-ALIGN_(1)
#SBATCH -o /dev/null
#SBATCH --no-requeue
#SBATCH --signal B:USR2@30
array=( ../a ../b )
export nxf_array_task_dir=${array[SLURM_ARRAY_TASK_ID]}
bash $nxf_array_task_dir/.command.run 2>&1 > $nxf_array_task_dir/.command.log
"""
CALLS = """
submit() { (cd work/$1 && sbatch .command.run 2>&1) | sed -n 's/^Submitted batch job //p'; }
look() { squeue --noheader -o '%i %t' -t all -u "$(id -un)"; }
"""
WAITS = "until [ -e ../../go ]; do sleep 0.1; done"


def task(user, tag, command, process="ALIGN", memory=100):
    folder = user.folder / "work" / tag
    user.write(folder / ".command.sh", command)
    text = WRAPPER.format(process=process, tag=tag, folder=folder, memory=memory)
    user.write(folder / ".command.run", text)


@pytest.mark.on("slurm")
def test_tasks_of_two_processes_are_two_processes_and_a_few_arrays(site, user):
    for n in range(30):
        task(user, f"s{n}", f"exit {n == 7:d}", ["ALIGN", "SORT"][n % 2], memory=100 + n // 2)
    script = """
        echo $NXF_EXECUTOR_QUEUESIZE
        for n in $(seq 0 29); do submit s$n > /dev/null; done
        await '[ $(cat work/*/.exitcode 2>/dev/null | wc -c) = 30 ]'
        await '! look | grep -qE " (R|PD)$"'
        squeue --noheader -o '%i %t' -t all --only-job-state | cut -d' ' -f2 | sort | uniq -c
    """
    window, *states = wrap(user, CALLS + script, "--on", site.on).lines
    assert int(window) > 1000
    assert list(map(str.split, states)) == [["29", "CD"], ["1", "F"]]
    assert text_of(user, "work/s7/.exitcode") == "1"
    assert set(user.status()["processes"]) == {"nf-ALIGN", "nf-SORT"}
    assert len(user.status()["jobs"]) <= 10


@pytest.mark.on("slurm")
@pytest.mark.parametrize("as_array", [False, True])
def test_a_task_that_has_begun_is_listed_as_alive_and_a_cancel_reaches_it(site, user, as_array):
    for tag in "ab":
        task(user, tag, WAITS)
    user.write("work/both/.command.run", ARRAY)
    start = "id=$(submit both); a=${id}_0 b=${id}_1" if as_array else "a=$(submit a) b=$(submit b)"
    script = """
        await 'look | grep -qx "$a R"'; await 'look | grep -qx "$b R"'
        await '[ -e work/a/.command.begin ]'
        scancel $a
        await '[ -s work/a/.exitcode ]'
        look | grep -cx -e "$a CA" -e "$b R"
        touch go
    """
    assert wrap(user, CALLS + start + script, "--on", site.on).lines == ["2"]
    assert [text_of(user, f"work/{tag}/.exitcode") for tag in "ab"] == ["143", "0"]


@pytest.mark.on("slurm")
def test_the_warning_before_the_time_limit_gives_140_and_no_second_run(site, user):
    task(user, "a", f"echo once >> ran; {WAITS}")
    script = CALLS + "a=$(submit a); await_end $a; state $a"
    assert wrap(user, script, "--on", site.on, "--max-time", "4s").lines == ["FAILED|140:0"]
    assert (text_of(user, "work/a/.exitcode"), text_of(user, "work/a/ran")) == ("140", "once\n")


def test_a_window_that_the_user_has_set_stays(user):
    user.environment["NXF_EXECUTOR_QUEUESIZE"] = "7"
    assert wrap(user, "echo $NXF_EXECUTOR_QUEUESIZE").lines == ["7"]
