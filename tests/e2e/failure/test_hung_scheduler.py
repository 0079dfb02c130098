"""Real Slurm, whose `sbatch` hangs from the second submission on."""

import shutil
import signal

import psutil
import pytest

from tests.support.waiting import until

pytestmark = pytest.mark.on("slurm")

TWO_ARRAYS = ("--group", "1", "--array", "1", "--count", "2", "echo {} >> ran; echo done {}")


@pytest.fixture(autouse=True)
def hanging_sbatch(user):
    wrapper = user.write(
        "bin/sbatch",
        "#!/bin/bash\n"
        f'cd "{user.folder}"\n'
        "if [ $1 != --version ] && ! mkdir first 2>/dev/null; then\n"
        '  cat > script; printf "%q " "$@" > words; echo $$ >> hanging\n'
        "  until [ -e go ] || [ ! -e script ]; do sleep 0.1; done\n"
        "  exec < script\n"
        "fi\n"
        f'exec {shutil.which("sbatch")} "$@"\n',
    )
    wrapper.chmod(0o755)
    user.environment["PATH"] = f"{wrapper.parent}:{user.environment['PATH']}"


def test_results_arrive_meanwhile(site, user):
    driver = site.start_map(*TWO_ARRAYS, bufsize=0)
    assert driver.stdout.readline() == b"done 0\n"
    until(lambda: user.lines_of("hanging"))
    user.write("go", "")
    assert user.finish(driver).lines == ["done 1"]


def test_ctrl_c_does_not_wait_for_it_and_a_late_job_runs_nothing(site, user):
    driver = site.start_map(*TWO_ARRAYS)
    until(lambda: user.lines_of("hanging") and user.lines_of("ran"))
    driver.send_signal(signal.SIGINT)
    said = user.finish(driver, code=130).stderr
    assert "could not make sure that these jobs are gone: swath-" in said
    (pid,) = user.lines_of("hanging")
    assert not psutil.pid_exists(int(pid))

    user.run("bash", "-c", f'eval "{shutil.which("sbatch")} $(cat words)" < script')
    until(lambda: not site.queued())
    assert user.lines_of("ran") == ["0"]


def test_cancel_clears_away_a_dead_drivers_submission_though_squeue_is_slow(site, user):
    driver = site.start_map(*TWO_ARRAYS)
    until(lambda: user.lines_of("hanging"))
    driver.kill()
    psutil.Process(int(user.lines_of("hanging")[0])).kill()
    user.write("bin/squeue", f'#!/bin/bash\nsleep 2.5; exec {shutil.which("squeue")} "$@"\n').chmod(
        0o755
    )
    user.swath("cancel")
    assert user.status()["state"] == "interrupted"
