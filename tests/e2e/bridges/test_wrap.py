"""`swath wrap` runs what people submit by hand with sbatch."""

import json
import signal
import stat

import pytest

from tests.e2e.bridges.wrapping import text_of, words_for, wrap
from tests.support.waiting import until

HOSTILE = 'it\'s $(touch harm) "*" é'
SCRIPT = """#!/bin/bash -e
#SBATCH -J first --cpus-per-task=1   # a comment
#SBATCH --output="logs/%x %j.out" -e logs/%x.err
#SBATCH --mem 50M
echo "$SLURM_JOB_NAME $SLURM_MEM_PER_NODE ${SLURM_ARRAY_TASK_ID-none} $# $1 $WORD $(umask) $PWD"
#SBATCH --hold
echo $SLURM_JOB_ID >&2
"""


@pytest.mark.on("local", "slurm", "htcondor", "sge")
def test_a_job_has_its_own_options_arguments_variables_and_files(site, user):
    user.environment |= {"TEXT": HOSTILE, "SCRIPT": SCRIPT}
    script = """
        umask 027; mkdir -p sub/logs; echo old > sub/logs/second.err; echo "$SCRIPT" > job.sh
        WORD=$TEXT job -D sub -J second job.sh "$TEXT" --hold
        echo 'changed since' > job.sh
    """
    (number,) = wrap(user, script, "--on", site.on).lines
    expected = f"second 50 none 2 {HOSTILE} {HOSTILE} 0027 {user.folder}/sub\n"
    assert text_of(user, f"sub/logs/second {number}.out") == expected
    assert text_of(user, "sub/logs/second.err") == f"{number}\n"
    assert list(user.status()["processes"]) == ["second"]
    assert f"logs/second {number}.out" in user.swath("logs").stderr
    assert not site.queued()
    user.swath("clean", "--all")
    assert not list((user.folder / ".swath/runs").iterdir())


@pytest.mark.on("slurm")
def test_a_loop_of_jobs_with_their_own_names_and_sizes_is_a_few_arrays(site, user):
    script = """
        for n in $(seq 100 199); do
          name=$(tr 0-9 g-p <<< $n)
          all+=:$(job -J $name --mem $((n + 900)) -o /dev/null --wrap "echo $n >> done")
        done
        job -o total -d afterok$all --wrap 'wc -l < done'
    """
    wrap(user, "all=" + script, "--on", site.on)
    assert text_of(user, "total") == "100\n"
    assert len(user.status()["jobs"]) <= 15
    assert len(user.stored()) < 45


def test_an_array_keeps_its_steps_and_its_limit(user):
    body = "mkdir slot1 || mkdir slot2 && s=2 || exit 1; sleep 0.1; rmdir slot2 || rmdir slot1"
    script = f"""
        job -W -a 1-11:2%2 -o %a_%3a.out --wrap '{body}; env | grep ^SLURM_ARRAY | sort'
        job -W -a 3,5 --wrap 'echo $SLURM_JOB_ID'
    """
    first, second = map(int, wrap(user, script, "-j", "6").lines)
    assert len(list(user.folder.glob("*_0*.out"))) == 6
    variables = f"JOB_ID={first} TASK_COUNT=6 TASK_ID=9 TASK_MAX=11 TASK_MIN=1 TASK_STEP=2"
    found = [line for line in user.lines_of("9_009.out") if line.startswith("SLURM")]
    assert found == [f"SLURM_ARRAY_{each}" for each in variables.split()]
    ids = {int(text_of(user, f"slurm-{second}_{index}.out")) for index in (3, 5)}
    assert len(ids) == 2 and min(ids) >= first + 6


def test_each_kind_of_dependency(user):
    script = """
        gate='until [ -e go ]; do sleep 0.05; done'
        good=$(job --wrap "$gate; echo good >> order") bad=$(job --wrap "$gate; exit 3")
        part=$(job -a 1-2 --wrap "$gate"'; [ $SLURM_ARRAY_TASK_ID = 1 ]')
        all=
        for on in afterok:$good afterok:$good:$bad afterany:$bad afternotok:$bad \\
          afternotok:$good "afterok:$bad?afterok:$good" afterok:$good,afterany:$bad \\
          afterok:$part afterok:${part}_1 after:$good
        do all+=" $(job -d $on --wrap 'echo later >> order')"; done
        all+=" $(job -a 1-2 -d aftercorr:$part --wrap true)"
        chain=$(job -d afterok:$(job -d afterok:$bad --wrap true) --wrap true)
        squeue -h -j $chain -o %r
        await '[ -e order ]'
        touch go
        for each in $all $chain; do await_end $each; state $each | xargs; done
    """
    done = wrap(user, script, "-j", "8")
    yes, no = "COMPLETED|0:0", "CANCELLED|0:0"
    assert done.lines == [
        "Dependency",
        yes,
        no,
        yes,
        yes,
        no,
        yes,
        yes,
        no,
        yes,
        yes,
        f"{yes} {no}",
        no,
    ]
    assert user.lines_of("order")[:2] == ["later", "good"]
    assert "6 jobs could never start" in done.stderr
    assert user.status()["tasks"]["cancelled"] == 6


def test_singletons_run_one_after_another(user):
    body = "mkdir alone; sleep 0.1; echo $n >> order; rmdir alone"
    wrap(user, f'for n in 1 2 3 4; do job -J a -d singleton --wrap "set -e; {body}"; done', "-j4")
    assert user.lines_of("order") == list("1234")


def test_export_chooses_the_variables(user):
    user.environment |= {"OURS": "a", "GONE": "b"}
    script = """
        unset GONE; export NEW=c
        greet() { echo hi; }; export -f greet
        printf '#!/bin/bash\\necho ${OURS--} ${GONE--} ${NEW--} ${MORE--} $(greet || :)' > job.sh
        for how in ALL NONE NEW,MORE=d ALL,MORE=d,NEW=e; do
          sbatch -Q -W -o out -e /dev/null --export=$how < job.sh; cat out
        done
    """
    assert wrap(user, script).lines == ["a - c - hi", "- - - -", "- - c d", "a - e d hi"]


@pytest.mark.on("local", "slurm")
def test_a_cancel_ends_one_job_and_leaves_its_group(site, user):
    script = """
        all=$(job -a 1-3 --wrap 'touch on$SLURM_ARRAY_TASK_ID; [ -e on2 ] || sleep 600')
        await '[ "$(squeue -h -t R -o %i)" ]'
        scancel ${all}_1
        await_end $all; state $all
    """
    done = wrap(user, script, "--on", site.on, "--group", "3")
    assert done.lines == ["CANCELLED|0:0", "COMPLETED|0:0", "COMPLETED|0:0"]
    assert len(user.status()["jobs"]) == 1


@pytest.mark.on("local", "slurm")
def test_a_job_is_warned_and_then_runs_out_of_time(site, user):
    user.write("job.sh", "#!/bin/bash\ntrap 'echo warned' USR1\nwhile :; do sleep 0.1; done\n")
    script = "id=$(job -W -o out -t 1 --signal B:USR1@1 job.sh) || echo $?; state $id"
    assert wrap(user, script, "--on", site.on, "--max-time", "3s").lines == ["1", "TIMEOUT|0:0"]
    assert user.lines_of("out")[0] == "warned"
    assert "DUE TO TIME LIMIT" in user.lines_of("out")[-1]


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ("job --wrap true; exit 7", 7),
        ("job -W --wrap 'exit 3'", 3),
        ("job -W --wrap 'exit 3' || true", 0),
        ('job --wrap "while kill -0 $$; do sleep 0.1; done; sleep 0.5; exit 3"', 1),
        ("job -d afternotok:$(job --wrap true) --wrap true", 0),
        ("kill $$", 143),
    ],
)
def test_the_exit_status(user, script, code):
    user.environment["HOOK"] = 'echo "$SWATH_OUTCOME" > outcome'
    wrap(user, script, "--on-end", 'eval "$HOOK"', code=code)
    assert not code or text_of(user, "outcome") == "failed\n"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--hold", "cannot honour --hold"),
        ("--mail-type=END", "cannot honour --mail-type=END"),
        ("-N 2", "cannot honour --nodes=2"),
        ("--begin now+1hour", "cannot honour --begin"),
        ("--constraint fast", "--constraint is for a real Slurm"),
        ("--mem 900T", "more than this machine has"),
        ("-d afterok:12", "12 is not a job of this swath wrap"),
        ("-a 0-999999999", "Invalid job array specification"),
        ("--signal NOPE", "Invalid --signal"),
    ],
)
def test_what_cannot_be_honoured_is_refused_and_harms_no_other_job(user, options, words):
    done = wrap(user, f"! job {options} --wrap 'touch harm' || exit 9; job --wrap 'touch fine'")
    assert "sbatch: error: " in done.stderr and words in done.stderr
    assert {path.name for path in user.folder.glob("[fh]*")} == {"fine"}


@pytest.mark.on("slurm")
def test_slurm_gets_the_request_and_its_refusal_is_one_jobs(site, user):
    user.write("swath.toml", "memory = '70M'\n[process.big]\ncpus = 3")
    show = "--wrap 'scontrol show job $REAL -o'"
    script = f"""
        ! job -p nowhere --wrap true && ! job -C nothing --wrap true || exit 9
        job -W -o a -p short -t 1 -n 2 --mem-per-cpu 20 --nice=5 -x "" -s {show}
        job -W -o b -J big {show}
    """
    done = wrap(user, script, "--on", site.on, "--setup", "export REAL=$SLURM_JOB_ID")
    assert "nowhere" in done.stderr and "Invalid feature" in done.stderr
    wanted = "Partition=short TimeLimit=00:01:00 NumCPUs=2 MinMemoryNode=40M Nice=5"
    assert set(wanted.split()) <= set(text_of(user, "a").split())
    assert {"NumCPUs=3", "MinMemoryNode=70M"} <= set(text_of(user, "b").split())


def test_srun_starts_one_task(user):
    script = """
        job -W -o out --wrap 'srun -n1 --cpu-bind=q -u --output %j_%t.log printenv SLURM_PROCID
          srun echo plain; srun -n 2 true; srun --label true; true'
    """
    (number,) = wrap(user, script).lines
    assert text_of(user, f"{number}_0.log") == "0\n"
    plain, several, unknown = user.lines_of("out")
    assert plain == "plain" and "one task, and not 2" in several and "--label" in unknown


@pytest.mark.on("local", "slurm")
def test_resume_takes_over_and_ids_outlive_the_driver(site, user):
    script = """
        quick=$(job --wrap 'echo quick >> ran'); await_end $quick
        slow=$(job --wrap 'echo slow >> ran; until [ -e go ]; do sleep 0.1; done')
        last=$(job -d afterok:$slow --wrap 'echo last >> ran')
        await "squeue -h -j $slow -t R | grep -q ."
        echo $quick $slow $last
    """
    first = user.start_swath(*words_for(script, "--on", site.on))
    ids = first.stdout.readline().decode().split()
    (socket,) = (user.folder.parent / "tmp").glob("swath-*/wrap-*")
    assert stat.S_IMODE(socket.parent.stat().st_mode) == 0o700
    first.kill()
    first.wait()
    again = wrap(user, script + "touch go", "--on", site.on, "--resume")
    assert again.lines == [" ".join(ids)]
    assert user.lines_of("ran") == ["quick", "slow", "last"]
    later = wrap(user, f"state {','.join(ids)}; job -d afterok:{ids[2]} --wrap true").lines
    assert later[:3] == ["COMPLETED|0:0"] * 3 and later[3] not in ids
    assert len(json.loads(user.swath("status", "--all", "--json").stdout)) == 2


@pytest.mark.on("local", "slurm")
def test_ctrl_c_leaves_nothing_queued(site, user):
    script = "job -a 1-20 --wrap 'touch on; sleep 600'; job -W --wrap 'sleep 600'"
    process = user.start_swath(*words_for(script, "--on", site.on))
    until((user.folder / "on").exists)
    process.send_signal(signal.SIGINT)
    user.finish(process, code=130)
    assert not site.queued()


@pytest.mark.on("slurm")
def test_with_linger_a_clients_next_window_needs_no_submission(site, user):
    script = "for n in 3 2 1; do job -W -a 1-4 --mem 10$n --wrap true; done"
    assert "12 done (1 submission)" in wrap(user, script, "--on", site.on, "--linger", "5m").stderr


@pytest.mark.on("slurm")
@pytest.mark.parametrize(("option", "state"), [("", "COMPLETED"), ("--no-requeue", "NODE_FAIL")])
def test_a_lost_job_runs_again_unless_it_forbids_that(site, user, option, state):
    script = f"id=$(job {option} --wrap 'mkdir on || exit 0; sleep 600'); await_end $id; state $id"
    process = user.start_swath(*words_for(script, "--on", site.on))
    until((user.folder / "on").exists)
    user.run("scancel", *site.queued())
    assert user.finish(process).lines == [f"{state}|0:0"]


def test_resume_after_an_ended_run_repeats_only_what_failed(user):
    script = 'for n in 1 2; do job -W --wrap "echo $n >> ran; [ $n = 1 -o -e go ]" || :; done'
    first = wrap(user, script).lines
    user.write("go", "")
    second = wrap(user, script, "--resume").lines
    assert user.lines_of("ran") == ["1", "2", "2"]
    assert first[0] == second[0] and first[1] != second[1]


def test_bad_calls_of_wrap_itself(user):
    assert "give a command" in user.swath("wrap", code=2).stderr
    assert "cannot run ./absent" in user.swath("wrap", "--", "./absent", code=2).stderr
    assert not (user.folder / ".swath").exists()
