"""A backend's operations run on a worker thread, while the main thread explains deaths or exits."""

import os
import signal
import threading
from contextlib import suppress

from swath.backends import ArrayJob, BackendOptions, Cause, Phase, Resources
from swath.backends.local.backend import Local
from swath.transport.shell import Shell
from tests.e2e.runner.conftest import is_alive
from tests.support.waiting import until
from tests.unit.backends import test_htcondor_replies as htcondor
from tests.unit.backends import test_sge_replies as sge


def interleave(transport, program, meanwhile):
    """Call `meanwhile` once, as another thread might, while `program` is running."""
    run, pending = transport.run, [meanwhile]

    def run_slowly(command):
        reply = run(command)
        if command.words[0] == program and pending:
            pending.pop()()
        return reply

    transport.run = run_slowly


def test_grid_engine_explains_a_death_though_a_poll_comes_while_it_waits(monkeypatch):
    config = "max_aj_tasks  9\nreporting_params  flush_time=00:00:15\n"
    backend = sge.grid_engine({"qconf -sconf": config, "qacct": sge.record(1, "0", "9")})

    def sleep(seconds):
        backend.states(["12"])
        backend.transport.replies["qacct"] += sge.record(2, "37  : enforced", "3601s")

    monkeypatch.setattr("time.monotonic", lambda: 0.0)
    monkeypatch.setattr("time.sleep", sleep)
    backend.states(["12"])
    assert backend.explain(sge.VANISHED, "12.1", "").cause is None
    assert backend.explain(sge.VANISHED, "12.2", "").cause is Cause.TIME


def test_htcondor_keeps_no_history_that_it_read_during_a_poll():
    backend, transport = htcondor.pool({"condor_q": "", "condor_history": ""})
    interleave(transport, "condor_q", lambda: backend.explain(sge.VANISHED, "7.0", ""))
    backend.states(["7"])
    removed = htcondor.proc(1, 3, RemoveReason="over the memory limit")
    transport.replies["condor_history"] = htcondor.listing(removed)
    assert backend.explain(sge.VANISHED, "7.1", "").cause is Cause.MEMORY


def test_a_local_element_outlives_the_thread_that_submitted_it(tmp_path):
    script = f"cd '{tmp_path}'; until [ -e go ]; do sleep 0.05; done; exit 3"
    job = ArrayJob("", "t", 1, Resources(), script, os.environ, str(tmp_path))
    backend, ids, woken = Local(BackendOptions(), Shell()), [], threading.Event()
    backend.on_change(woken.set)
    thread = threading.Thread(target=lambda: ids.append(backend.submit(job)))
    thread.start()
    thread.join()
    (tmp_path / "go").touch()
    until(woken.is_set)
    state = backend.states(ids)[ids[0]][0]
    assert (state.phase, state.words) == (Phase.ENDED, "exit status 3")


def test_ctrl_c_ends_a_survey_whose_command_hangs(user):
    hangs = user.write("bin/sbatch", "#!/bin/sh\necho $$ > pid; exec /bin/sleep 1000\n")
    hangs.chmod(0o755)
    user.environment["PATH"] = str(hangs.parent)
    user.write("swath.toml", '[backend.slurm]\ncommand_timeout = "1h"\n')
    process = user.start_swath("map", "--on", "auto", "true", ":::", "1")
    until(lambda: user.lines_of("pid"))
    pid = int(user.lines_of("pid")[0])
    try:
        process.send_signal(signal.SIGINT)
        user.finish(process, code=130)
        until(lambda: not is_alive(pid))
    finally:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
