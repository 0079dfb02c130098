"""One node with accounting: `testbed/site up`."""

import shutil
from contextlib import closing, contextmanager
from pathlib import Path

from tests.support.clusters.administration import Cluster, output_of
from tests.support.needs import missing
from tests.support.sites import TESTBED, cluster_variables, sole_use_of
from tests.support.tester import as_tester
from tests.support.waiting import until


class Site(Cluster):
    def admin(self, *words, check=True):
        return output_of(*words, check=check, env=self.user.environment, cwd="/")

    @property
    def node(self):
        return self.admin("sinfo", "-h", "-p", "main", "-o", "%N").strip()

    def preempt(self, *command):
        """Take the whole node for an urgent job. This returns once that has run."""
        self.admin("srun", "--quiet", "-p", "urgent", "--exclusive", *(command or ["true"]))

    def forget(self):
        """Restart the controller without its jobs, since ended ones count against MaxJobCount."""
        output_of(TESTBED / "site", "forget")

    def fill_controller(self):
        """Queue root's held jobs up to MaxJobCount, and return their ids.

        Call `forget` at the test's start, or room comes free as earlier tests' jobs age.
        """
        self.afterwards(self.forget)
        # A real sbatch would sleep and retry where there is no room.
        script = 'sbatch --test-only "$@" && sbatch --parsable --hold -o /dev/null "$@"'
        arrays = (("-a", f"1-{2**power}", "--wrap", "true") for power in reversed(range(10)))
        ids = (self.admin("sh", "-c", script, "sh", *each, check=False) for each in arrays)
        return "".join(ids).split()

    def restore(self):
        if self.admin("sinfo", "-h", "-t", "down,drain", "-o", "%N").strip():
            self.admin("scontrol", "update", f"NodeName={self.node}", "State=RESUME")
        super().restore()
        until(lambda: self.admin("sinfo", "-h", "-p", "main", "-o", "%t").strip() == "idle")


@contextmanager
def visit(home):
    variables = cluster_variables("site")
    configuration = Path(variables["SLURM_CONF"])
    with sole_use_of("site"):
        if not (shutil.which("sacctmgr") and configuration.exists()):
            missing("Slurm with accounting: testbed/site up")
        site = Site(as_tester(home, variables), configuration.parent)
        if "is UP" not in site.admin("scontrol", "ping", check=False):
            missing("Slurm with accounting: testbed/site up")
        site.restore()
        try:
            with closing(site.user):
                yield site
        finally:
            site.restore()
