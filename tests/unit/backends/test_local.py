"""What only the local backend does."""

import os

from swath.backends.base import BackendOptions
from swath.backends.local.backend import Local
from swath.model.jobs import ArrayJob
from swath.model.resources import Resources
from swath.transport.shell import Shell
from tests.support.waiting import until


def test_a_recall_reaches_the_runner_and_spares_the_rest_of_its_process_group(tmp_path):
    script = f"""
        cd '{tmp_path}'
        (until [ -e go ]; do sleep 0.05; done) &
        trap 'touch go' USR1
        touch ready
        until [ -e go ]; do sleep 0.05; done
        wait $!; echo $? > ending; mv ending ended
    """
    backend = Local(BackendOptions(), Shell())
    job = backend.submit(ArrayJob("", "t", 1, Resources(), script, os.environ, str(tmp_path)))
    until((tmp_path / "ready").exists)
    backend.recall(job, 0)
    until((tmp_path / "ended").exists)
    assert (tmp_path / "ended").read_text() == "0\n"
