"""Real clusters, driven through a real sshd by someone who shares no files with them."""

import json
import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support import manual, tester
from tests.support.needs import missing
from tests.support.sharing import share_a_value
from tests.support.waiting import until

EXAMPLES = Path(__file__).parents[3] / "examples"
HOST = ("--host", "cluster")


def lines_at(server, name):
    path = server.home / name
    return path.read_text().splitlines() if path.exists() else []


def has_ended(process):
    """Gives it a moment, as someone would between two presses of Ctrl-C."""
    with suppress(subprocess.TimeoutExpired):
        process.wait(2)
    return process.returncode is not None


def watch_sbatch(server):
    """Each real submission adds a line to `submissions`."""
    with open(server.home / ".bash_profile", "a") as profile:
        profile.write("\nPATH=~/bin:$PATH\n")
    (server.home / "bin").mkdir()
    (server.home / "bin/sbatch").write_text(
        '#!/bin/bash\n[ "$1" = --version ] || echo >> ~/submissions\nexec /usr/bin/sbatch "$@"\n'
    )
    (server.home / "bin/sbatch").chmod(0o755)


@pytest.mark.on("slurm")
def test_a_thousand_commands_outlast_a_dropped_connection(server, laptop):
    watch_sbatch(server)
    command = "echo {} >> ran; [ {} -lt 500 ] || until [ -e go ]; do sleep 0.1; done; echo {}"
    process = laptop.start_swath("map", *HOST, "--count", "1000", "--group", "125", command)
    until(lambda: process.poll() is not None or len(lines_at(server, "ran")) > 50)
    assert server.drop_connections()
    server.run("touch", "go")
    done = laptop.finish(process)
    numbers = [str(n) for n in range(1000)]
    assert done.lines == numbers
    assert sorted(lines_at(server, "ran"), key=int) == numbers
    assert len(lines_at(server, "submissions")) == 1
    assert "connected to cluster again" in done.stderr
    assert laptop.swath("logs", *HOST).lines == numbers
    assert laptop.status(*HOST)["tasks"]["done"] == 1000
    assert server.logins() == 2
    assert not list(laptop.folder.iterdir())


@pytest.mark.on("slurm")
def test_a_drop_during_the_first_question_to_the_scheduler_is_outlasted(server, laptop):
    watch_sbatch(server)
    wait = "touch ~/asked; until [ -e ~/go ] || [ ! -e ~/asked ]; do sleep 0.05; done"
    (server.home / "bin/sbatch").write_text(f'#!/bin/bash\n{wait}\nexec /usr/bin/sbatch "$@"\n')
    process = laptop.start_swath("map", *HOST, "--dry-run", "echo", ":::", "a")
    until(lambda: process.poll() is not None or (server.home / "asked").exists())
    assert server.drop_connections()
    server.run("touch", "go")
    done = laptop.finish(process)
    assert "connected to cluster again" in done.stderr
    assert b"sbatch --parsable" in done.stdout


@pytest.mark.on("slurm")
def test_the_two_process_pipeline_outlasts_a_dropped_connection(server, laptop):
    watch_sbatch(server)
    command = ("run", EXAMPLES / "greetings.py", "n_tasks=20", *HOST, "--on", "slurm")
    greetings = sorted(f"Hello from task {n}!" for n in range(1, 21))
    process = laptop.start_swath(*command)
    until(lambda: process.poll() is not None or lines_at(server, "submissions"))
    assert server.drop_connections()
    done = laptop.finish(process)
    assert sorted(done.lines) == greetings
    submissions = len(lines_at(server, "submissions"))
    assert f"40 done ({submissions} submissions)" in done.stderr
    assert server.logins() == 2
    assert sorted(laptop.swath(*command).lines) == greetings
    assert len(lines_at(server, "submissions")) == submissions


@pytest.mark.on("slurm", "sge", "htcondor")
def test_commands_run_in_the_hosts_folder_and_environment(server, laptop):
    server.run("mkdir", "my project")
    laptop.environment["SECRET"] = "of the laptop"
    host = ("--host", "cluster:my project")
    command = 'echo "$PWD|$PLACE|$SECRET|$GIVEN|$(id -un)"; exit {}'
    done = laptop.swath("map", *host, "--env", "GIVEN=yes", command, ":::", "0", "3", code=1)
    assert done.lines == [f"{server.home}/my project|cluster||yes|tester"] * 2
    hint = done.stderr.partition("Whole logs: swath ")[2]
    assert "exit 3" in laptop.run("bash", "-c", f"{laptop.python} -m swath {hint}").stderr
    assert (server.home / "my project/.swath/runs").is_dir()


FILES = """\
import swath

@swath.shell(output="{n}.out", publish="results")
def join(n: int, big: swath.File, small: swath.File, tree: swath.File):
    return 'cat "$small" "$tree/a/b" "$big" > $n.out'

def main():
    files = {name: swath.File(name) for name in ("big", "small", "tree")}
    return join(swath.Channel([{"n": n} for n in range(3)]), **files).map(
        lambda file: print(len(file.read_bytes()))
    )
"""


@pytest.mark.on("slurm", "htcondor")
def test_inputs_go_up_once_and_published_files_come_down(server, laptop):
    def copies():
        return {path: path.stat().st_ino for path in server.home.glob(".swath/files/*/*/big")}

    def published():
        return {path.name: path.stat().st_ino for path in (laptop.folder / "results").iterdir()}

    laptop.write("swath.toml", "[backend.htcondor]\ntransfer = true")
    big = os.urandom(300_000)
    for name, content in {"big": big, "small": b"1", "tree/a/b": b"2", "flow.py": FILES}.items():
        laptop.write(name, content)
    assert laptop.swath("run", "flow.py", *HOST).lines == ["300002"] * 3
    assert (laptop.folder / "results/2.out").read_bytes() == b"12" + big
    first, results = copies(), published()
    assert (len(first), len(results)) == (1, 3)
    assert "3 reused" in laptop.swath("run", "flow.py", *HOST).stderr
    assert published() == results
    laptop.write("small", b"changed")
    laptop.swath("run", "flow.py", *HOST)
    assert (laptop.folder / "results/0.out").read_bytes() == b"changed2" + big
    assert copies() == first


@pytest.mark.on("slurm")
def test_staging_and_chunks_use_the_laptops_files(server, laptop):
    texts = {"small": b"a\n", "large": b"".join(b"line %d\n" % n for n in range(30_000))}
    for name, text in texts.items():
        laptop.write(f"in/{name}", text)
    staged = ("--stage-in", "in/{}", "--stage-out", "out/{}")
    laptop.swath("map", *HOST, *staged, "tr a-z A-Z < in/{} > out/{}", ":::", *texts)
    for name, text in texts.items():
        assert (laptop.folder / "out" / name).read_bytes() == text.upper()
    chunk = ("chunk", *HOST, "--chunks", "3")
    laptop.swath(*chunk, "-i", "in/large", "-o", "merged", "tr a-z A-Z")
    assert (laptop.folder / "merged").read_bytes() == texts["large"].upper()
    for text in texts.values():
        assert laptop.swath(*chunk, "cat", stdin=text).stdout == text


CALLS = """\
import swath, helper
with swath.Executor(host="cluster") as pool:
    print(*pool.map(helper.who, range(2)))
"""


@pytest.mark.on("slurm")
def test_python_calls_need_swath_there_and_bring_the_projects_modules(server, laptop):
    laptop.write("helper.py", "import getpass\ndef who(n): return f'{getpass.getuser()}{n}'")
    laptop.write("calls.py", CALLS)
    assert "Python tasks need swath" in laptop.run(laptop.python, "calls.py", code=1).stderr
    laptop.write("swath.toml", f'[backend.slurm]\npython = "{tester.python()}"')
    assert laptop.run(laptop.python, "calls.py").lines == ["tester0 tester1"]


@pytest.mark.on("slurm")
def test_python_calls_are_refused_by_another_version(server, laptop):
    python = os.environ.get("SWATH_TEST_PYTHON39") or missing("Python 3.9 in SWATH_TEST_PYTHON39")
    laptop.write("swath.toml", f'[backend.slurm]\npython = "{python}"')
    laptop.write("helper.py", "who = abs")
    assert "is 3.9. Name another" in laptop.run(laptop.python, "-c", CALLS, code=1).stderr


@pytest.mark.on("slurm")
def test_ctrl_c_cancels_and_a_dead_laptops_jobs_are_taken_over(site, server, laptop):
    def queue():
        return site.user.run("squeue", "-h", "-u", "tester").lines

    command = ("map", *HOST, "--resume", "echo {} >> ran; until [ -e go ]; do sleep 0.1; done")
    process = laptop.start_swath(*command, ":::", "a")
    until(lambda: lines_at(server, "ran"))
    os.killpg(process.pid, 2)
    laptop.finish(process, code=130)
    assert not queue()
    process = laptop.start_swath(*command, ":::", "b")
    until(lambda: "b" in lines_at(server, "ran"))
    os.killpg(process.pid, 9)
    process.wait()
    server.run("touch", "go")
    assert "taking over" in laptop.swath(*command, ":::", "b").stderr
    assert lines_at(server, "ran") == ["a", "b"]


@pytest.mark.on("slurm")
def test_an_outage_is_waited_out_unless_the_user_gives_up(server, laptop):
    def until_said(words):
        while words not in (line := process.stderr.readline()):
            assert line

    command = ("map", *HOST, "--resume", "echo {} >> ran; until [ -e go ]; do sleep 0.1; done")
    process = laptop.start_swath(*command, ":::", "a", bufsize=0)
    until(lambda: lines_at(server, "ran"))
    with server.out_of_reach():
        until_said(b"dropped")
    until_said(b"connected to cluster again")
    with server.out_of_reach():
        until_said(b"dropped")
        until(lambda: process.send_signal(2) or has_ended(process))
        assert "Jobs that were queued go on" in laptop.finish(process, code=None).stderr
    server.run("touch", "go")
    assert "taking over" in laptop.swath(*command, ":::", "a").stderr
    assert lines_at(server, "ran") == ["a"]


def test_a_jump_host(server, laptop):
    port = server.config.read_text().split()[3]
    before = server.config.read_text()
    server.config.write_text(f"Host inner\n  Port {port}\n  ProxyJump cluster\n{before}")
    assert "no runs in inner:" in laptop.swath("logs", "--host", "inner", code=2).stderr
    assert server.logins() == 2


@pytest.mark.on("slurm")
def test_debug_report_and_clean(server, laptop):
    laptop.write("in.txt", "sent\n" * 20_000)
    command = 'head -1 in.txt; id -un; echo "$PLACE $READY"; exit 4'
    given = ("--stage-in", "in.txt", "--setup", "export READY='yes!'")
    laptop.swath("map", *HOST, *given, command + " #", ":::", "a", code=1)
    done = laptop.swath("debug", *HOST, "--into", "again", code=1)
    assert done.stdout.endswith(b"sent\ntester\ncluster yes!\n")
    assert "failed (exit): status 4" in done.stderr
    assert (server.home / "again/work/in.txt").exists()
    assert "not empty" in laptop.swath("debug", *HOST, "--into", "again", code=2).stderr
    laptop.swath("report", *HOST, "-o", "report.html")
    assert "head -1" in (laptop.folder / "report.html").read_text()
    laptop.swath("clean", *HOST, "--all")
    assert not [*server.home.glob(".swath/runs/*"), *server.home.glob(".swath/files/*/*")]


CHAIN = """\
import swath
first = swath.submit("cat given; [ {} != 1 ]", count=3, host="cluster", stage_in="given")
second = swath.submit("echo {} >> followed", count=3, host="cluster", after_each=first)
print(*(failure.index for failure in swath.attach(first.name, host="cluster").wait().failures))
print(first.name, second.name, sep="\\n")
"""


@pytest.mark.on("slurm", "sge", "htcondor")
def test_detached_runs_need_no_connection(server, laptop):
    laptop.write("given", "sent\n")
    failed, first, second = laptop.run(laptop.python, "-c", CHAIN).lines
    server.drop_connections()
    assert failed == "1"
    laptop.swath("wait", *HOST, second, code=1)
    assert sorted(lines_at(server, "followed")) == ["0", "2"]
    assert laptop.swath("logs", *HOST, first).lines == ["sent"] * 3
    [name] = laptop.swath("submit", *HOST, "sleep 600").lines
    laptop.swath("cancel", *HOST, name)
    assert laptop.status(*HOST, name)["tasks"]["cancelled"] == 1


@pytest.mark.on("slurm")
def test_doctor_and_a_dry_run(server, laptop):
    shown = laptop.swath("map", *HOST, "--dry-run", "echo", ":::", "a").stdout.decode()
    assert "sbatch" in shown and laptop.python not in shown
    assert not (server.home / ".swath").exists()
    found = json.loads(laptop.swath("doctor", *HOST, "--on", "slurm", "--json").stdout)
    assert found["store"] == f"cluster:{server.home}/.swath"
    assert found["job"]["ok"] and not found["job"]["python_tasks"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--host", "switched-off"], "Connection refused"),
        (["--host", "cluster:nowhere"], "nowhere on cluster: No such file"),
        (["--host", "cluster:2222"], "ssh://cluster:2222"),
        (["--host", "cluster", "--on", "lsf"], "bsub is not on the PATH. On cluster"),
        (["--host", "cluster", "--on", "local"], "has no use for host"),
        (["--host", "cluster", "--store", "s3://b"], "a folder on cluster"),
    ],
)
def test_a_wrong_host_is_refused(server, laptop, options, words):
    stderr = laptop.swath("map", *options, "echo", ":::", "a", code=2).stderr
    assert words in stderr and "Traceback" not in stderr
    assert not (server.home / ".swath").exists()


def test_a_changed_host_key_is_refused_even_if_the_user_turned_checks_off(server, laptop):
    key = laptop.folder / "other"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    name = server.known_hosts.read_text().split()[0]
    server.known_hosts.write_text(f"{name} {key.with_suffix('.pub').read_text()}")
    with open(server.config, "a") as config:
        config.write("  StrictHostKeyChecking no\n")
    assert "Host key verification failed" in laptop.swath("status", *HOST, code=2).stderr
    assert server.logins() == 0


@pytest.mark.on("slurm")
def test_variables_in_paths_and_in_env_are_the_login_nodes(server, laptop):
    server.run("mkdir", "cluster")
    server.run("ln", "-s", "/usr/bin/python3", "own-python")
    laptop.environment |= {"PLACE": "laptop", "ONLY_HERE": "laptop"}
    laptop.write(
        "swath.toml",
        'host = "cluster:$PLACE"\non = "slurm"\nstore = "~/$PLACE-store"\n'
        'env = { DATA = "$PLACE/data" }\nbackend.slurm.python = "~/own-python"\n',
    )
    done = laptop.swath("map", "echo $PWD $DATA", ":::", "a")
    assert done.lines == [f"{server.home}/cluster cluster/data a"]
    assert (server.home / "cluster-store/runs").is_dir()
    said = laptop.swath("status", "--store", "$ONLY_HERE", code=2).stderr
    assert "on cluster: store: '$ONLY_HERE' has the variable ONLY_HERE, which is not set" in said


@pytest.mark.on("slurm")
def test_a_shared_value_is_sent_to_the_login_node(server, laptop):
    laptop.write("swath.toml", f'[backend.slurm]\npython = "{tester.python()}"')
    share_a_value(laptop, host="cluster")


@pytest.mark.on("slurm")
def test_a_run_on_a_host_is_reported_and_cleaned(server, laptop):
    laptop.swath("map", *HOST, "false", ":::", "1", code=1)
    assert b"map: 1 task failed" in laptop.swath("report", *HOST, "-o", "-").stdout
    assert "swath debug --host cluster" in laptop.swath("status", *HOST).lines[-1]
    laptop.swath("clean", *HOST, "--all")
    assert not list(server.home.glob(".swath/runs/*"))


@pytest.mark.on("slurm")
@pytest.mark.parametrize(
    "page", list(filter(manual.needs_a_host, manual.PAGES)), ids=lambda p: p.stem
)
def test_the_manuals_examples_run(server, laptop, page):
    """The examples that name a host. See tests/e2e/docs/test_manual.py for the others."""
    manual.furnish(laptop, page)
    server.run("sh", "-c", "mkdir -p project/data; cd project/data; touch a.csv b.csv c.csv")
    manual.run(laptop, re.sub(r"--host [^\s:]+", f"--host {server.host}", manual.script_of(page)))
