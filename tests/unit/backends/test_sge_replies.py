"""The Grid Engine backend's commands, and what it makes of canned replies from other sites."""

import subprocess

import pytest
from msgspec import structs

from swath.backends import (
    Cause,
    ElementState,
    Gpus,
    Phase,
    QueueTimes,
    Reply,
    Resources,
    SchedulerBusy,
    SchedulerError,
    SchedulerUnclear,
)
from swath.backends.sge import backend as sge
from swath.backends.sge.vocabulary import GridEngineOptions
from tests.support.canned import TAG, Canned, array_job, refusal

GIB = 2**30
NOTICE = "Welcome to <the cluster>. Maintenance is on 1.2.\n"
VANISHED = ElementState(Phase.ENDED, "it vanished")


def listing(*rows):
    entries = "".join(
        f'<job_list state="pending"><JB_job_number>{job}</JB_job_number><JB_name>{name}</JB_name>'
        f"<state>{state}</state>{f'<tasks>{tasks}</tasks>' if tasks else ''}</job_list>"
        for job, name, state, tasks in rows
    )
    return f"{NOTICE}<?xml version='1.0'?>\n<job_info><job_info>{entries}</job_info></job_info>\n"


def resources(**consumable):
    rows = ({"h_vmem": "NO", "mem_free": "NO"} | consumable).items()
    return {"qconf -sc": "".join(f"{name} {name} INT <= YES {how} 0 0\n" for name, how in rows)}


def exclusive(**consumable):
    return {"qconf -sc": resources(**consumable)["qconf -sc"] + "own o BOOL EXCL YES YES 0 0\n"}


def record(task, failed, seconds, category="NONE"):
    return (
        f"{'=' * 62}\nqname        short\ntaskid       {task}\nfailed       {failed}\n"
        f"exit_status  137   (Killed)\nru_wallclock {seconds}\nmaxvmem      1.0GB\n"
        f"category     {category}\n"
    )


SITE = {
    "qconf -sconf": "max_aj_tasks  75000\nreporting_params  a=b \\\n  flush_time=0:0:0\n",
    "qconf -sq": "qname  short\nh_rt  1:00:00\nqname  long\nh_rt  24:00:00,[@big=48:00:00]\n",
    "qconf -spl": "mpi\nmpi-4\nthreads\n",
    "qconf -sp mpi-4": "allocation_rule    4\n",
    "qconf -sp mpi": "allocation_rule    $fill_up\n",
    "qconf -sp threads": "allocation_rule    $pe_slots\n",
    "qconf -sprjl": refusal("no project list defined"),
    "qstat -xml": listing(),
    "qsub": NOTICE + 'Your job-array 12.1-3:1 ("run") has been submitted\n',
    "qdel": "",
    **resources(),
}


def grid_engine(replies=(), **options):
    backend = sge.GridEngine(GridEngineOptions(**options), Canned(SITE | dict(replies)))
    backend.limits()
    return backend


def test_limits_and_queues_are_discovered():
    limits = grid_engine().limits()
    assert limits.array_size == 75000
    assert limits.queues == {
        None: QueueTimes(3600, 48 * 3600),
        "short": QueueTimes(3600, 3600),
        "long": QueueTimes(24 * 3600, 48 * 3600),
    }
    assert grid_engine({"qconf -sconf": "max_aj_tasks  0\n"}).limits().array_size > 10**9


@pytest.mark.parametrize(
    ("settings", "replies", "options", "words"),
    [
        ({"size": 1}, {}, {}, "-t 1-1"),
        ({"throttle": 2}, {}, {}, "-t 1-3 -tc 2"),
        ({"name": "1 é/:@*"}, {}, {}, f"-N j1_.{TAG}"),
        ({"cpus": 4}, {}, {}, "-pe threads 4"),
        ({"cpus": 4}, {}, {"parallel_environment": "omp*"}, "-pe omp* 4"),
        ({"cpus": 4, "nodes": 3, "memory": GIB}, {}, {}, "-pe mpi-4 12 -l h_vmem=256M"),
        ({"whole_node": True, "cpus": 2}, exclusive(), {}, "-pe threads 2- -l own=true"),
        ({"time": 90_000.5}, {}, {}, "-l h_rt=25:00:01"),
        ({"time": 1.0}, {}, {}, "-l h_rt=00:01:00"),
        ({"memory": GIB, "cpus": 3}, {}, {}, "-l h_vmem=342M"),
        ({"memory": GIB, "cpus": 4}, resources(mem_free="YES"), {}, "-l mem_free=256M"),
        ({"memory": GIB, "cpus": 4}, resources(mem_free="JOB"), {}, "-l mem_free=1024M"),
        (
            {"memory": GIB},
            {},
            {"memory_resource": ("mem_free", "h_vmem")},
            "-l mem_free=1024M,h_vmem=1024M",
        ),
        ({"disk": GIB}, resources(tmpfs="JOB"), {"disk_resource": "tmpfs"}, "-l tmpfs=1024M"),
        ({"gpus": Gpus(1), "cpus": 4}, resources(gpu="JOB"), {}, "-l gpu=1"),
        ({"gpus": Gpus(4), "cpus": 2}, resources(ngpus="YES"), {}, "-l ngpus=2"),
        (
            {"gpus": Gpus(1, "a100")},
            resources(cuda="JOB"),
            {"gpu_resource": "cuda", "gpu_model_resource": "card"},
            "-l cuda=1,card=a100",
        ),
        ({"queue": "long"}, {}, {}, "-q long"),
        ({"queue": "*@node1"}, {}, {}, "-q *@node1"),
        ({"account": "lab"}, {}, {}, "-A lab"),
        ({"account": "lab"}, {"qconf -sprjl": "lab\nother\n"}, {}, "-P lab"),
        ({"priority": -5000}, {}, {}, "-p -1023"),
        ({"cluster_options": ("-l", "arch=x")}, {}, {}, "-l arch=x"),
    ],
)
def test_each_setting_reaches_qsub_in_the_sites_own_words(settings, replies, options, words):
    backend, job = grid_engine(replies, **options), array_job(**settings)
    backend.check(job.resources)
    assert backend.submit(job) == "12"
    assert f" {words} " in f"{backend.transport.lines('qsub')[0]} "


@pytest.mark.parametrize(
    ("settings", "replies", "options", "words"),
    [
        ({"queue": "lnog"}, {}, {}, "Did you mean 'long'"),
        ({"queue": "short", "time": 7200.0}, {}, {}, "2h is over the 1h"),
        ({"cpus": 2}, {"qconf -spl": "mpi\n"}, {}, "Set parallel_environment"),
        ({"memory": GIB}, {}, {"memory_resource": "hvmem"}, "Did you mean 'h_vmem'"),
        ({"cluster_options": ("-q", "short"), "time": 7200.0}, {}, {}, "2h is over the 1h"),
        ({"nodes": 2}, {}, {}, "Set cpus to 4, or leave out nodes"),
        ({"whole_node": True}, {}, {}, "no exclusive resource"),
        ({"whole_node": True, "gpus": Gpus(1)}, exclusive(gpu="JOB"), {}, "counts gpu for a whole"),
        ({"gpus": Gpus(1)}, {}, {}, "Set gpu_resource"),
        ({"gpus": Gpus(1, "a100")}, resources(gpu="JOB"), {}, "Set gpu_model_resource"),
        ({"gpus": Gpus(1), "cpus": 4}, resources(gpu="YES"), {}, "multiple of cpus"),
        ({"account": "lba"}, {"qconf -sprjl": "lab\n"}, {}, "no project 'lba'"),
    ],
)
def test_what_cannot_be_asked_for_is_refused_early(settings, replies, options, words):
    with pytest.raises(SchedulerError, match=words):
        grid_engine(replies, **options).check(Resources(**settings))


def test_disk_is_unsupported_until_its_resource_is_named():
    assert grid_engine().unsupported == {"disk"}
    assert not grid_engine(disk_resource="tmpfs").unsupported


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (refusal('Unable to run job: unknown resource "foo"\nExiting.'), SchedulerError),
        (refusal("Unable to run job: only 1 jobs are allowed per user", 25), SchedulerBusy),
        (refusal("error: commlib error\nunable to send message to qmaster"), SchedulerBusy),
        (refusal("error: failed receiving gdi request response for mid=1"), SchedulerUnclear),
        (Reply(0, NOTICE, ""), SchedulerUnclear),
    ],
)
def test_a_refusal_is_lasting_passing_or_unclear(reply, kind):
    with pytest.raises((SchedulerError, SchedulerBusy)) as raised:
        grid_engine({"qsub": reply}).submit(array_job())
    assert raised.type is kind


def test_a_job_is_found_by_its_whole_tag():
    rows = listing((11, f"run.{TAG}0", "qw", "1"), (12, f"run.{TAG}", "qw", "1"))
    assert grid_engine({"qstat -xml": rows}).find(TAG) == "12"
    assert grid_engine({"qstat -xml": rows}).find(f"{TAG}1") is None


def test_states_count_from_zero_and_come_from_the_state_letters():
    rows = [
        *(("r", "1"), ("dr", "2"), ("S", "3"), ("qw", "4,6-10:2")),
        *(("hqw", "11"), ("Rq", "12"), ("Eqw", "13")),
    ]
    replies = {
        "qstat -xml": listing(*((12, "run", *row) for row in rows), (99, "plain", "r", "")),
        "qstat -j 12": "job_number:  12\nerror reason   13:  01/02/2025 [0:9]: error: no way\n",
    }
    states = grid_engine(replies).states(["12", "13"])
    assert states["13"] == {}
    assert {index: (each.phase, each.notable) for index, each in states["12"].items()} == {
        **dict.fromkeys((0, 1), (Phase.RUNNING, False)),
        2: (Phase.RUNNING, True),
        **dict.fromkeys((3, 5, 7, 9, 11), (Phase.PENDING, False)),
        10: (Phase.PENDING, True),
        12: (Phase.BLOCKED, False),
    }
    assert states["12"][12].words.endswith("Eqw: no way")


@pytest.mark.parametrize(
    "reply",
    [
        refusal("error: commlib error: got select error (Connection refused)"),
        "",
        listing((12, "run", "r", "1"))[:-15],
        listing((12, "run", "qw", "1-...")),
    ],
)
def test_a_doubtful_listing_never_means_gone(reply):
    backend = grid_engine()
    backend.transport.replies["qstat -xml"] = reply
    with pytest.raises(SchedulerBusy):
        backend.states(["12"])


def test_cancelling_counts_from_one_in_bounded_batches():
    backend = grid_engine()
    backend.cancel("12")
    backend.cancel("12", [0, 1, 2, 6])
    backend.cancel("12", range(0, 2400, 2))
    whole, some, *many = backend.transport.lines("qdel")
    assert (whole, some) == ("qdel 12", "qdel 12.1-3 12.7")
    assert [line.count(" ") for line in many] == [500, 500, 200]


def test_cancelling_what_has_ended_is_no_error_but_silence_is():
    grid_engine({"qdel": Reply(1, NOTICE + 'denied: job "12" does not exist\n', "")}).cancel("12")
    with pytest.raises(SchedulerBusy):
        grid_engine({"qdel": refusal("error: commlib error")}).cancel("12")


def test_withdrawing_holds_first_and_spares_what_runs():
    rows = listing((12, "run", "hr", "2"), (12, "run", "hqw", "3-5:1"))
    backend = grid_engine({"qhold 12": "", "qstat -xml": rows})
    assert backend.withdraw("12") == [2, 3, 4]
    hold, _, delete = backend.transport.commands[-3:]
    assert (hold.words, delete.words) == (["qhold", "12"], ["qdel", "12.3-5"])


@pytest.mark.parametrize(
    ("records", "cause"),
    [
        (record(1, "37  : enforced", "61s", "-l h_rt=60,h_vmem=1G"), Cause.TIME),
        (record(1, "37  : enforced", "30s", "-l h_rt=60,h_vmem=1G"), Cause.MEMORY),
        (record(1, "37  : enforced", "3601.250"), Cause.TIME),  # the queue's own limit
        (record(1, "37  : enforced", "9") + record(1, "100 : after job", "9"), None),
        (record(1, "44  : execd enforced h_rt limit", "9.1"), Cause.TIME),
        (record(1, "46  : execd enforced h_vmem limit", "3601.0"), Cause.MEMORY),
        (record(1, "47  : execd enforced h_rss limit", "9.1"), Cause.MEMORY),
        (record(1, "52  : cgroups enforced memory limit", "3601.0"), Cause.MEMORY),
        (record(1, "19  : before writing exit_status", "0"), Cause.LOST),
    ],
)
def test_the_last_record_says_why_an_element_died(records, cause):
    state = grid_engine({"qacct": records}).explain(VANISHED, "12.1", "")
    assert state.cause is cause
    assert state.words != VANISHED.words


def test_accounting_is_read_once_for_a_whole_array_and_may_be_missing():
    backend = grid_engine({"qacct": refusal("no jobs running since startup")})
    assert {backend.explain(VANISHED, f"12.{task}", "") for task in range(1, 99)} == {VANISHED}
    assert backend.transport.lines("qacct") == ["qacct -j 12"]


def test_a_record_that_is_written_late_is_waited_for(monkeypatch):
    config = "max_aj_tasks  9\nreporting_params  accounting=true flush_time=00:00:15\n"
    backend = grid_engine({"qconf -sconf": config, "qacct": refusal("error: job id 12 not found")})
    flushed = {"qacct": record(1, "37  : enforced", "3601s")}
    monkeypatch.setattr(sge.time, "monotonic", lambda: 0.0)
    monkeypatch.setattr(
        sge.time,
        "sleep",
        lambda seconds: seconds >= 15 and backend.transport.replies.update(flushed),
    )
    backend.states(["12"])
    assert backend.explain(VANISHED, "12.1", "").cause is Cause.TIME


def test_the_script_redirects_its_output_where_qsub_cannot_name_the_folder(tmp_path):
    folder = tmp_path / "it's a, $HOME"
    folder.mkdir()
    backend = grid_engine()
    backend.submit(structs.replace(array_job(folder=str(folder)), script="#!/bin/bash\necho hi\n"))
    qsub = backend.transport.commands[-1]
    assert "-o /dev/null" in str(qsub)
    assert not qsub.repeatable
    subprocess.run(["bash", "-c", qsub.stdin], check=True)
    assert [path.read_text() for path in folder.glob("*.out")] == ["hi\n"]


@pytest.mark.parametrize(
    ("options", "times", "cpus"),
    [
        ((), (1800, 86400), 32),
        (("-q", "short"), (1800, 1800), 4),
        (("-q", "lo*@@big"), (86400, 86400), 32),
        (("-l", "arch=x,h_rt=600"), (600, 600), 32),
        (("-soft", "-l", "h_rt=600"), (1800, 86400), 32),
    ],
)
def test_caps_follow_what_cluster_options_choose(options, times, cpus):
    short = "qname  short\nslots  4\ns_rt  0:30:00\nh_rt  1:00:00\n"
    long = "qname  long\nslots  1,[a=8], \\\n  [@big=32]\ns_rt  INFINITY\nh_rt  24:00:00\n"
    caps = grid_engine({"qconf -sq": short + long}).caps(Resources(cluster_options=options))
    assert (caps.default_time, caps.time, caps.cpus) == (*times, cpus)


def test_an_element_on_a_silent_host_is_unreachable():
    def queue(host, health, *elements):
        rows = listing(*((12, "run", state, task) for state, task in elements))
        jobs = rows[rows.index("<job_list") : rows.index("</job_info>")]
        return f"<Queue-List><name>all.q@{host}</name>{health}{jobs}</Queue-List>"

    healthy = queue("a.lab", "", ("r", 1), ("S", 2), ("r", 4))
    silent = queue("b.lab", "<state>au</state>", ("r", 3), ("r", 4))
    text = f"<job_info><queue_info>{healthy}{silent}</queue_info></job_info>"
    states = grid_engine({"qstat -xml": text}).states(["12"])["12"]
    assert {n: (s.phase, s.host, s.suspended) for n, s in states.items()} == {
        0: (Phase.RUNNING, "a.lab", False),
        1: (Phase.RUNNING, "a.lab", True),
        2: (Phase.UNREACHABLE, "b.lab", False),
        3: (Phase.UNREACHABLE, "", False),  # it spans both
    }


def test_hosts_are_avoided_within_the_users_own_choice():
    replies = {
        "qconf -sel": "n1.lab\nn10.lab\nn2.lab\n",
        "qselect -qs u": "all.q@n2.lab\n",
        "qsub": "verification: found suitable queue(s)\n",
        "qstat -j 12": "job_number:  12\nhard resource_list:   h_rt=60,site=TRUE,hostname=n*\n",
        "qalter": "",
    }
    backend, job = grid_engine(replies), array_job(cluster_options=("-l", "h=n*"))
    assert backend.nodes_to_avoid(job.resources, ["N1"]) == ["n1.lab"]
    assert backend.transport.lines("qsub")[-1].endswith("hostname=(n*)&!(n1.lab|n2.lab) -w v")
    assert "hostname=(n*)&!(n1.lab)" in backend.describe(structs.replace(job, avoid=["n1.lab"]))
    backend.avoid("12", job.resources, ["n1.lab"])
    [line] = backend.transport.lines("qalter")
    assert line == "qalter -l h_rt=60,site=TRUE,hostname=(n*)&!(n1.lab) 12"
