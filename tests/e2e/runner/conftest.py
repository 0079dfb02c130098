import os
import signal
from contextlib import suppress

import psutil
import pytest


@pytest.fixture
def pids(home):
    """A file in which tasks list the daemons that they start. Those are ended afterwards."""
    path = home / "pids"
    path.touch()
    yield path
    for pid in path.read_text().split():
        with suppress(ProcessLookupError):
            os.kill(int(pid), signal.SIGKILL)


def is_alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
