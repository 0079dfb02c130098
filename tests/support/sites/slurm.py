"""Real Slurm: `testbed/slurm up`."""

import os
import re
import shutil
from contextlib import closing, contextmanager
from pathlib import Path

from tests.support.needs import missing
from tests.support.sites import Visit, cluster_variables, sole_use_of
from tests.support.user import User


@contextmanager
def visit(home):
    variables = cluster_variables("slurm")
    user = User(home, variables=variables)

    def queued():
        rows = (line.split("|", 1) for line in user.run("squeue", "-h", "-o", "%F|%Z").lines)
        return [job for job, folder in rows if folder == str(user.folder)]

    def limit_arrays(size):
        path = Path(user.environment["SLURM_CONF"])
        before = path.read_text()
        after = re.sub(r"(?m)^(SchedulerParameters=)(max_array_tasks=\d+,)?", r"\1", before)
        if size:
            after = after.replace(
                "\nSchedulerParameters=", f"\nSchedulerParameters=max_array_tasks={size},"
            )
        if after != before:
            path.write_text(after)
            user.run("scontrol", "reconfigure")

    with sole_use_of("slurm"):
        configured = shutil.which("sinfo") and os.path.exists(user.environment["SLURM_CONF"])
        if not configured or user.run("scontrol", "ping", code=None).code:
            missing("Slurm: testbed/slurm up")
        try:
            with closing(user):
                yield Visit("slurm", user, queued, limit_arrays)
        finally:
            if jobs := queued():
                user.run("scancel", *jobs)
            limit_arrays(None)
