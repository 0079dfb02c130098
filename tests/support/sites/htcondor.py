"""Real HTCondor: `testbed/htcondor up`. It refuses root, so the user here is `tester`."""

import os
import shutil
import subprocess
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from tests.support.needs import missing
from tests.support.sites import Visit, cluster_variables, sole_use_of
from tests.support.tester import as_tester
from tests.support.waiting import until

# Takes 200 MB, and keeps them until the testbed notices.
OVER_MEMORY = "python3 -c 'import time; x = b\"x\" * 200 * 2**20; time.sleep(600)'"


class Pool:
    """The testbed, as its administrator sees it."""

    def __init__(self):
        exported = cluster_variables("htcondor")
        self.config = Path((os.environ | exported)["CONDOR_CONFIG"])
        programs = self.config.parent.with_name("htcondor-dist") / "bin"
        self.variables = {"CONDOR_CONFIG": str(self.config), "PATH": f"{programs}:/usr/bin:/bin"}

    def run(self, *words):
        return subprocess.check_output(words, env=self.variables, text=True)

    def is_up(self):
        if not (self.config.exists() and shutil.which("condor_q", path=self.variables["PATH"])):
            return False
        return not subprocess.run(["condor_q"], env=self.variables, capture_output=True).returncode

    @contextmanager
    def configured(self, daemon, name, value):
        """With one setting of one daemon changed."""
        path = self.config.with_name("config.d") / f"{daemon}-{name}"
        before = self._value(daemon, name)
        try:
            path.write_text(f"{daemon.upper()}.{name} = {value}\n")
            path.chmod(0o644)
            self._await(daemon, name, str(value))
            yield
        finally:
            path.unlink()
            self._await(daemon, name, before)

    @contextmanager
    def without_shared_filesystem(self):
        """The node claims to share none, so that only jobs with file transfer can start."""

        def claims(domain):
            return set(self.run("condor_status", "-af", "FileSystemDomain").split()) == {domain}

        [before] = set(self.run("condor_status", "-af", "FileSystemDomain").split())
        try:
            with self.configured("startd", "FILESYSTEM_DOMAIN", "elsewhere"):
                until(lambda: claims("elsewhere"))
                yield
        finally:
            until(lambda: claims(before))

    def _value(self, daemon, name):
        return self.run("condor_config_val", f"-{daemon}", name).strip()

    def _await(self, daemon, name, value):
        self.run("condor_reconfig", f"-{daemon}")
        until(lambda: self._value(daemon, name) == value)


@contextmanager
def visit(home):
    pool = Pool()
    ours = ("-constraint", f'substr(Iwd, 0, {len(str(home)) + 1}) == "{home}/"')

    def queued():
        return sorted(set(pool.run("condor_q", "-allusers", *ours, "-af", "ClusterId").split()))

    def limit_arrays(size):
        changes.enter_context(pool.configured("schedd", "MAX_JOBS_PER_SUBMISSION", size))

    with sole_use_of("htcondor"), ExitStack() as changes:
        if not pool.is_up():
            missing("HTCondor: testbed/htcondor up")
        try:
            with closing(as_tester(home, pool.variables)) as user:
                yield Visit("htcondor", user, queued, limit_arrays)
        finally:
            if jobs := queued():
                subprocess.run(["condor_rm", *jobs], env=pool.variables, capture_output=True)
                until(lambda: not queued())
