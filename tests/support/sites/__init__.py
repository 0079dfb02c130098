"""The places where tests run tasks: one module for each backend, named after it.

Each module has a context manager `visit(home)`, which gives a `Visit`.
"""

import fcntl
import os
import pkgutil
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.user import User

TESTBED = Path(__file__).parents[3] / "testbed"

NAMES = [module.name for module in pkgutil.iter_modules(__path__)]
CLOUDS = ("aws", "google")
# The one-node clusters in testbed/, each of which serves one test at a time.
CLUSTERS = sorted(path.name for path in TESTBED.iterdir() if path.name in NAMES)


@dataclass
class Visit:
    on: str
    user: User
    queued: Callable[[], list[str]]  # this user's jobs that are still queued or running
    # Lowers the site's own limit on an array's size until the visit ends, where it has one.
    limit_arrays: Callable[[int], None] | None = None
    # Set where nodes see none of the user's files: a folder of the test's own, which they do see.
    away: Path | None = None

    @property
    def board(self):
        """Where tasks and the test leave notes for each other."""
        return self.away or self.user.folder

    def at_board(self, command):
        return f"cd {self.away}; {command}" if self.away else command

    def notes(self, name):
        return self.user.lines_of(self.board / name)

    def map(self, *words, **options):
        return self.user.swath("map", "--on", self.on, *words, **options)

    def start_map(self, *words, **streams):
        return self.user.start_swath("map", "--on", self.on, *words, **streams)


def cluster_variables(name):
    """What `testbed/NAME env` exports."""
    script = 'eval "$("$0" env)" && env -0'
    listing = subprocess.check_output(["bash", "-c", script, TESTBED / name], text=True)
    variables = dict(line.split("=", 1) for line in listing.split("\0") if "=" in line)
    return dict(variables.items() - os.environ.items() - {("PWD", variables["PWD"])})


@contextmanager
def sole_use_of(cluster):
    path = Path(tempfile.gettempdir()) / f"swath-test-{cluster}.lock"
    if not path.exists():
        path.touch()
    with open(path) as lock:  # only to read, since it may be another account's
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
