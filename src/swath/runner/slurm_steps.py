"""Gives SIGTERM to the programs that a task started with `srun`.

They are not the task's descendants. And `srun` does not pass that signal on: it kills them at once.
"""

import os
import re
import signal
import subprocess
from collections.abc import Collection

from .children import send

_COMMAND_SECONDS = 20.0
_STEP = re.compile(r"^StepId=(\S+) .*\bSrunHost:Pid=\S*:(\d+)\b", re.MULTILINE)


def terminate(sruns: Collection[int]) -> None:
    """Signal the steps of these processes. If Slurm does not answer, have them end their steps."""
    try:
        listing = _run("scontrol", "--oneliner", "show", "step", os.environ["SLURM_JOB_ID"])
        if steps := [step for step, pid in _STEP.findall(listing) if int(pid) in sruns]:
            _run("scancel", "--signal=TERM", *steps)
            return
    except (OSError, subprocess.SubprocessError):
        pass
    send(signal.SIGTERM, sruns)


def _run(*words: str) -> str:
    done = subprocess.run(words, capture_output=True, timeout=_COMMAND_SECONDS, check=True)
    return os.fsdecode(done.stdout)
