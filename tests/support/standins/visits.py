"""A visit to a stand-in or, where SWATH_TEST_REAL names the backend, to the real scheduler.

The real one's commands must be on the PATH. It must be a test installation on this machine, since
the tests run as root, submit as `tester`, and change the server's settings.
"""

import os
import subprocess
from contextlib import closing, contextmanager

from tests.support.sites import Visit, sole_use_of
from tests.support.standins.commands import programs_of
from tests.support.tester import as_tester
from tests.support.user import User
from tests.support.waiting import until


def is_real(name):
    return os.environ.get("SWATH_TEST_REAL") == name


@contextmanager
def stand_in(name, dialect, home):
    """The visit has the model as its `scheduler`."""
    folder = home / name
    folder.mkdir()
    with closing(dialect(folder)) as scheduler, programs_of(scheduler, folder) as programs:
        path = f"{programs}:{os.environ['PATH']}"
        with closing(User(home, variables={"PATH": path})) as user:
            visit = Visit(
                name,
                user,
                queued=lambda: [str(job.number) for job in scheduler.live_jobs()],
                limit_arrays=lambda size: setattr(scheduler, "array_size", size),
            )
            visit.scheduler = scheduler
            yield visit


@contextmanager
def real(name, home, queued, cancel, size_setting=None):
    """`size_setting` is the server's attribute for the size of arrays, if qmgr can set one."""

    def limit_arrays(size):
        output_of("qmgr", "-c", f"set server {size_setting} = {size}")

    with sole_use_of(name):
        try:
            with closing(as_tester(home, {"PATH": os.environ["PATH"]})) as user:
                yield Visit(name, user, queued, size_setting and limit_arrays)
        finally:
            if jobs := queued():
                output_of(cancel, *jobs)
                until(lambda: not queued())
            if size_setting:
                output_of("qmgr", "-c", f"unset server {size_setting}")


def output_of(*words):
    return subprocess.run(words, capture_output=True, text=True).stdout
