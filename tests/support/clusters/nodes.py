"""Five hosts with a network filesystem: `testbed/cluster up`."""

import copy
import os
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support import tester
from tests.support.clusters.administration import Cluster, output_of
from tests.support.needs import missing
from tests.support.sites import TESTBED, cluster_variables, sole_use_of
from tests.support.user import User
from tests.support.waiting import until

NODES = ("node1", "node2", "node3")
_SCRIPT = TESTBED / "cluster"


class _ProcessOnHost(subprocess.Popen):
    """`pid` is that of nsenter, which ends as its child does but passes no signal on."""

    def send_signal(self, number):
        with suppress(psutil.NoSuchProcess):
            while self.poll() is None:
                parent = psutil.Process(self.pid)
                if parent.name() == "nsenter" and (children := parent.children()):
                    children[0].send_signal(number)
                    return


class HostUser(User):
    """`tester` on one host, at first `login`. Its temporary folder is that host's own /tmp."""

    def __init__(self, home):
        super().__init__(home, python=tester.python(), login=tester.LOGIN)
        self.host = "login"
        self.environment = {
            "HOME": str(home),
            "PATH": "/usr/bin:/bin",
            "PWD": str(self.folder),
            "XDG_CONFIG_HOME": str(self.config),
        }

    def on(self, host):
        """The same user in the same folder, on another host."""
        other = copy.copy(self)
        other.host = host
        return other

    def kill_all(self):
        """Quicker than Ctrl-C where a node hangs. The queue is emptied anyway."""
        for process in self._started:
            process.kill()

    def _spawn(self, words, **options):
        variables = (f"{name}={value}" for name, value in self.environment.items())
        command = (_SCRIPT, "on", self.host, "env", "-C", self.folder, *variables, *words)
        return _ProcessOnHost(command, cwd="/", **options)


class Nodes(Cluster):
    def __init__(self, user, folder):
        super().__init__(user, folder)
        self.shared = folder / "shared"

    @property
    def enforces_memory(self):
        """It does so only on a machine with cgroup v1."""
        return "TaskPlugin=task/cgroup" in self._lines("slurm.conf")

    def admin(self, *words, check=True):
        return self.root("control", *words, check=check)

    def root(self, host, *words, **options):
        return output_of(_SCRIPT, "root", host, *words, cwd="/", **options)

    def state(self, node):
        """In sinfo's words: `idle`, `mixed`, `down*` and so on."""
        return self.admin("sinfo", "-h", "-p", "main", "-n", node, "-o", "%T").strip()

    def is_up(self, host):
        """Whether it has power, whatever Slurm believes."""
        return (self.folder / f"{host}.pid").exists()

    def write(self, host, path, text):
        """Make a new, executable file that only this host has."""
        assert path.startswith(("/etc/", "/run/", "/tmp/")), "all other folders are the machine's"
        self.root(host, "install", "-D", "-m", "755", "/dev/stdin", path, stdin=text)
        self.afterwards(self.root, host, "rm", "-f", path)

    def crash(self, node, noticed=False):
        """Cut its power. Slurm marks it down after SlurmdTimeout, or at once if `noticed`."""
        output_of(_SCRIPT, "crash", node)
        if noticed:
            words = (f"NodeName={node}", "State=DOWN", "Reason=Not responding")
            self.admin("scontrol", "update", *words)

    def revive(self, node):
        """Boot it afresh, and wait until Slurm has it back."""
        output_of(_SCRIPT, "revive", node)
        self._mark_of(node).unlink(missing_ok=True)

    def cut(self, *hosts):
        """Stall their links to the filesystem. Slurm still reaches them."""
        for host in hosts:
            self._mark_of(host).touch()
            output_of(_SCRIPT, "cut", host)

    def heal(self, *hosts):
        for host in hosts:
            output_of(_SCRIPT, "heal", host)

    def unmount(self, node):
        """Take the shared filesystem away from it, until it is revived."""
        self._mark_of(node).touch()
        self.root(node, "umount", "--lazy", self.shared)

    def skew(self, host, seconds):
        """Shift its clock for the programs that the user starts from now on."""
        if seconds:
            self.afterwards(self.skew, host, 0)
        output_of(_SCRIPT, "skew", host, seconds)

    def preempt(self, node="node1", wait=True):
        """Take it from the jobs of `spare` for a moment. With `wait`, they have then ended."""
        words = ("--quiet", "-p", "main", "-w", node, "--exclusive", "--chdir=/")
        if wait:
            self.admin("srun", *words, "true")
        else:
            self.admin("sbatch", *words, "-o", "/dev/null", "--wrap", "true")

    def restore(self):
        if self._mark_of("login").exists():
            self.heal("login")
            until(lambda: self.root("login", "stat", "-f", self.shared, check=False))
            self._mark_of("login").unlink()
        # No job can leave a node that is dead or hangs.
        out = self.admin("sinfo", "-hN", "-t", "down,drain,no_respond", "-o", "%N").split()
        unwell = [n for n in NODES if n in out or not self.is_up(n) or self._mark_of(n).exists()]
        with ThreadPoolExecutor() as pool:
            list(pool.map(self.revive, unwell))
        super().restore()

    def _mark_of(self, host):
        """This file says that its filesystem was tampered with, which Slurm cannot know."""
        return self.folder / f"{host}.harmed"


@contextmanager
def visit():
    shared = Path(cluster_variables("cluster")["TESTBED_SHARED"])
    with sole_use_of("cluster"):
        if os.geteuid() or not (shared / "home/.ready").exists():
            missing("root, and five hosts: testbed/cluster up")
        home = Path(tempfile.mkdtemp(prefix="swath-test-", dir=shared))
        nodes = Nodes(HostUser(home), shared.parent)
        try:
            nodes.restore()
            yield nodes
        finally:
            nodes.user.kill_all()
            nodes.restore()
            nodes.user.close()
            shutil.rmtree(home, ignore_errors=True)
