"""What an administrator does to a Slurm with accounting, and how it is undone."""

import json
import re
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

from tests.support.tester import LOGIN
from tests.support.waiting import until


def output_of(*words, check=True, stdin="", **options):
    done = subprocess.run(
        list(map(str, words)), input=stdin, capture_output=True, text=True, **options
    )
    assert not (check and done.returncode), f"{words}:\n{done.stdout}{done.stderr}"
    return done.stdout


def _pairs(options):
    return [f"{name}={value}" for name, value in options.items()]


class Cluster:
    """Keyword options are Slurm's own, such as `MaxWall=10`."""

    def __init__(self, user, folder: Path):
        self.user = user
        self.folder = folder  # has the configuration and the logs

    def admin(self, *words, check=True):
        """Run one of Slurm's commands as root, and return what it prints."""
        raise NotImplementedError

    def map(self, *words, **options):
        return self.user.swath("map", "--on", "slurm", *words, **options)

    def start_map(self, *words, **streams):
        return self.user.start_swath("map", "--on", "slurm", *words, **streams)

    def queued(self, fields="%i", states="pending,running,suspended,completing,configuring"):
        """A line in squeue's format for each of the user's elements."""
        return self.admin("squeue", "-hr", "-u", LOGIN, "-t", states, "-o", fields).splitlines()

    def start_requeued(self):
        """Spare requeued elements the delay that Slurm puts on them, and return their ids."""
        rows = (line.split("|") for line in self.queued("%i|%r", "pending"))
        jobs = [job for job, reason in rows if reason == "BeginTime"]
        if jobs:
            time.sleep(2)  # a node refuses a start in the same second as the job's end there
        for job in jobs:
            self.admin("scontrol", "update", f"JobId={job}", "StartTime=now", check=False)
        return jobs

    def configure(self, **options):
        """Set lines of slurm.conf that need no restart, such as `KillWait=5`."""
        lines = [line for line in self._lines("slurm.conf") if line.split("=")[0] not in options]
        self._rewrite("slurm.conf", lines + _pairs(options))

    def partition(self, name, **options):
        """Add a partition of all nodes, or change one."""
        lines = self._lines("slurm.conf")
        start = f"PartitionName={name} "
        before = next((line for line in lines if line.startswith(start)), f"{start}Nodes=ALL")
        after = dict(word.split("=", 1) for word in before.split()) | options
        others = [line for line in lines if line != before]
        self._rewrite("slurm.conf", [*others, " ".join(_pairs(after))])

    def hide(self, kinds="accounts,jobs,reservations,usage,users"):
        """Turn on PrivateData, in the controller and in the database."""
        self._rewrite("slurmdbd.conf", [*self._lines("slurmdbd.conf"), f"PrivateData={kinds}"])
        self.configure(PrivateData=kinds)

    def qos(self, name, **limits):
        """Add a QOS that the user may choose."""
        self._accounting("add", "qos", name, *_pairs(limits))
        self.afterwards(self._accounting, "delete", "qos", name)
        # Slurm 22.05 can damage a list from which it has to delete a QOS by itself.
        words = ("modify", "user", LOGIN, "set")
        before = self._users_qos()
        self.afterwards(self._accounting, *words, f"QOS={before}")
        self._accounting(*words, f"QOS={before},{name}")
        self._until_known(rf"QOS={name}\(")

    def account(self, name, **limits):
        """Add an account that the user may charge."""
        self._accounting("add", "account", name, *_pairs(limits))
        self.afterwards(self._remove_account, name)
        self._accounting("add", "user", LOGIN, f"Account={name}", f"QOS={self._users_qos()}")
        self._until_known(rf"Account={name} UserName={LOGIN}\(")

    def default_account(self, name):
        self.afterwards(self._set_default_account, "lab")
        self._set_default_account(name)

    def limit_user(self, **limits):
        """Set numeric limits, or `DefaultQOS`, on the user's own part of the account `lab`."""
        words = ("modify", "user", LOGIN, "where", "Account=lab", "set")
        self._accounting(*words, *_pairs(limits))
        cleared = {name: _cleared(name, value) for name, value in limits.items()}
        self.afterwards(self._accounting, *words, *_pairs(cleared))

    def reserve(self, name, **options):
        """Reserve all nodes for the user, for an hour from now, unless the options differ."""
        usual = {"StartTime": "now", "Duration": 60, "Users": LOGIN, "Nodes": "ALL"}
        words = (f"ReservationName={name}", *_pairs(usual | options))
        self.admin("scontrol", "create", "reservation", *words)
        self.afterwards(self.admin, "scontrol", "delete", words[0], check=False)

    def afterwards(self, method, *arguments, **options):
        """Have `restore` call a method of this object. A file keeps that, should the test die."""
        with open(self.folder / "undo", "a") as file:
            print(json.dumps([method.__name__, arguments, options]), file=file)

    def restore(self):
        """Empty the queue and undo all changes, the latest first."""
        until(self._empty_queue)
        undo = self.folder / "undo"
        steps = undo.read_text().splitlines() if undo.exists() else []
        undo.write_text("")  # so that a step that cannot be done fails only one test
        with ExitStack() as stack:
            for method, arguments, options in map(json.loads, steps):
                stack.callback(getattr(self, method), *arguments, **options)
        for saved in self.folder.glob("*.conf.saved"):
            saved.with_suffix("").write_text(saved.read_text())
            self._reload(saved.stem)
            saved.unlink()

    def _empty_queue(self):
        if jobs := set(self.admin("squeue", "-h", "-o", "%F").split()):
            # A plain cancel would wait for what ignores SIGTERM.
            self.admin("scancel", "--full", "--signal=KILL", "--state=running", check=False)
            self.admin("scancel", *jobs, check=False)
        return not jobs

    def _lines(self, name):
        return (self.folder / name).read_text().splitlines()

    def _rewrite(self, name, lines):
        path, saved = self.folder / name, self.folder / f"{name}.saved"
        if not saved.exists():
            saved.touch(0o600)
            saved.write_text(path.read_text())
        path.write_text("\n".join(lines) + "\n")
        self._reload(name)

    def _reload(self, name):
        self.admin("scontrol" if name == "slurm.conf" else "sacctmgr", "reconfigure")

    def _accounting(self, *words, check=True):
        self.admin("sacctmgr", "--immediate", *words, check=check)

    def _users_qos(self):
        words = ("show", "assoc", f"User={LOGIN}", "Account=lab", "format=QOS")
        return self.admin("sacctmgr", "-nP", *words).strip()

    def _until_known(self, pattern):
        """The controller hears of a change from the database, a moment later."""
        until(lambda: re.search(pattern, self.admin("scontrol", "show", "assoc_mgr")))

    def _set_default_account(self, name):
        self._accounting("modify", "user", LOGIN, "set", f"DefaultAccount={name}", check=False)
        self._until_known(rf"UserName={LOGIN}\(\d+\) DefAccount={name} ")

    def _remove_account(self, name):
        """The database refuses until it has heard that the account's jobs have ended."""

        def removed():
            self._accounting("delete", "user", LOGIN, f"Account={name}", check=False)
            self._accounting("delete", "account", name, check=False)
            return not self.admin("sacctmgr", "-n", "show", "account", name).strip()

        until(removed)


def _cleared(name, value):
    return re.sub(r"=[^,]+", "=-1", str(value)) if "TRES" in name else -1
