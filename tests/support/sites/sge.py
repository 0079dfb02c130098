"""Real Grid Engine: `testbed/sge up`."""

import re
import shutil
from contextlib import closing, contextmanager

from tests.support.needs import missing
from tests.support.sites import Visit, cluster_variables, sole_use_of
from tests.support.user import User
from tests.support.waiting import until


@contextmanager
def visit(home):
    user = User(home, variables=cluster_variables("sge"))

    def queued():
        """Every job, since the cluster serves one test at a time."""
        return sorted({line.split()[0] for line in user.run("qstat").lines[2:]})

    def limit_arrays(size):
        before = user.run("qconf", "-sconf").stdout.decode()
        after = re.sub(r"(?m)^max_aj_tasks .*", f"{'max_aj_tasks':28} {size}", before)
        if after != before:
            (home / "global").write_text(after)
            user.run("qconf", "-Mconf", home / "global")

    with sole_use_of("sge"):
        installed = shutil.which("qconf", path=user.environment["PATH"])
        if not installed or user.run("qconf", "-sh", code=None).code:
            missing("Grid Engine: testbed/sge up")
        try:
            with closing(user):
                yield Visit("sge", user, queued, limit_arrays)
        finally:
            if jobs := queued():
                user.run("qdel", *jobs, code=None)
                until(lambda: not queued())
            limit_arrays(75000)
