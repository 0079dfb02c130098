"""Detached runs on a site, whose tasks work at its board."""

import re
import shlex

# Says that it has started, then waits for the test. The folder goes when the test is over.
GATED = "echo x >> started; until [ -e gate ] || [ ! -e started ]; do sleep 0.1; done"

_QUIET = ("-j", "oe", "-o", "/dev/null")
_BY_HAND = {
    "slurm": ("sbatch", "--parsable", "-o", "/dev/null"),
    "sge": ("qsub", "-terse", "-S", "/bin/bash", "-j", "y", "-o", "/dev/null"),
    "pbs": ("qsub", *_QUIET),
    "torque": ("qsub", "-t", "0-0", *_QUIET),
    "lsf": ("bsub", "-J", "other[1-1]", "-o", "/dev/null"),
}


class Chains:
    def __init__(self, site):
        self.site = site

    def submit(self, command, *flags):
        """Returns the run's name."""
        # The comment keeps a value from being appended to a command with no placeholder.
        command = self.site.at_board(command) + " # {}" * ("--count" in flags)
        [name] = self.site.user.swath("submit", "--on", self.site.on, *flags, command).lines
        return name

    def submit_by_hand(self, command):
        """With the scheduler's own command. Returns job:ID."""
        user = self.site.user
        script = f"#!/bin/bash\ncd {shlex.quote(str(user.folder))}\n{command}\n"
        words = _BY_HAND.get(self.site.on)
        if not words:
            path = user.write(f"other-{abs(hash(command))}", script)
            words = ("condor_submit", "-terse", "-")
            script = f"executable = /bin/bash\narguments = {path.name}\n"
            script += "transfer_executable = false\nshould_transfer_files = NO\nqueue\n"
        return "job:" + re.search(r"\d+", user.run(*words, stdin=script.encode()).lines[-1])[0]

    def open_the_gate(self):
        (self.site.board / "gate").touch()
