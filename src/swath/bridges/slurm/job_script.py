"""Writes the bash that gives a job its variables, folder and output files, and then starts it."""

import getpass
import os
import re
from collections.abc import Mapping
from shlex import join, quote

from swath.bridges.slurm.jobs import Element
from swath.bridges.slurm.submission import count_of, cpus_of, megabytes_of, tasks_of
from swath.formats.spec import Item, Spec
from swath.formats.variables import variable_lines

SCRIPT = "slurm_script"  # in the task's own folder, as in Slurm's spool
_HOST = "\0"  # stands for the node's name
_NO_INDEX = 4294967294  # as Slurm has it
# These describe the element, which all the jobs of a group share.
_UNSET = (
    'unset "${!SLURM_ARRAY_@}" "${!SLURM_MEM_PER_@}" "${!SLURM_NTASKS@}" SLURM_NPROCS '
    "SLURM_CPUS_PER_TASK SLURM_RESTART_COUNT"
)
_ON_THE_NODE = (
    "export SLURMD_NODENAME=${SLURMD_NODENAME:-${HOSTNAME%%.*}} SLURM_TASK_PID=$$\n"
    "export SLURM_NODELIST=$SLURMD_NODENAME SLURM_JOB_NODELIST=$SLURMD_NODENAME"
)


def label_of(job: Element) -> bytes:
    return os.fsencode(f"{job.batch.submission.name} (job {job.name})")


def spec_of(job: Element, script: Item, base: Mapping[str, str]) -> Spec:
    """Describe a job to the runner. `base` is the environment of `swath wrap`."""
    submission = job.batch.submission
    variables, lines = dict(submission.variables), []
    if (path := variables.get("PATH")) and (old := base.get("PATH")) and path.endswith(f":{old}"):
        del variables["PATH"]  # and what `setup` has added to it stays
        lines.append(f'export PATH={quote(path.removesuffix(old))}"$PATH"')
    lines += [*variable_lines(variables), _UNSET, _ON_THE_NODE]
    lines.append(join(["export", *(f"{name}={value}" for name, value in _own(job).items())]))
    lines.append(f"umask {submission.umask:03o}; swath_script=$PWD/{SCRIPT}")
    lines.append(f"cd {quote(folder_of(job))}")
    output, error = (_for_bash(path_of(job, stream)) for stream in ("output", "error"))
    files = " ".join(dict.fromkeys([output, error]))
    lines.append(f"printf 'Its output goes to %s\\n' {files} >&2")
    if not submission.options.get("open-mode", "").startswith("a"):
        lines.append(f'for swath_file in {files}; do : > "$swath_file"; done')
    lines.append(f"exec >> {output} 2>> {error}")
    if "input" in submission.options:
        lines.append(f"exec < {_for_bash(path_of(job, 'input'))}")
    interpreter = submission.script.partition("\n")[0][2:].strip().split(maxsplit=1)
    lines.append(f'exec {join(interpreter)} "$swath_script" {join(submission.arguments)}')
    body = os.fsencode("\n".join(lines))
    warning, mounts = submission.warning(), [folder_of(job)]
    return Spec(label_of(job), body, inputs=[script], mounts=mounts, warning=warning)


def folder_of(job: Element) -> str:
    submission = job.batch.submission
    return os.path.join(submission.folder, submission.options.get("chdir", "")).rstrip("/") or "/"


def path_of(job: Element, stream: str) -> str:
    """Return the file for a job's "output", "error" or "input", with its pattern filled in."""
    submission, is_plain = job.batch.submission, job.index is None
    default = "slurm-%j.out" if is_plain else "slurm-%A_%a.out"
    pattern = submission.options.get(stream) or submission.options.get("output") or default
    fields = {
        "A": job.batch.id,
        "a": _NO_INDEX if is_plain else job.index,
        "j": job.id,
        "J": job.id,
    }
    fields |= {"n": 0, "t": 0}
    texts = {"%": "%", "N": job.host or _HOST, "s": "batch", "x": submission.name}

    def fill(match: re.Match[str]) -> str:
        width, letter = match.groups()
        if letter in fields:
            return str(fields[letter]).zfill(min(int(width or 0), 10))
        return getpass.getuser() if letter == "u" else texts.get(letter, match[0])

    if pattern.lower() == "none":
        return os.devnull
    name = pattern.replace("\\", "") if "\\" in pattern else re.sub(r"%(\d*)(.)", fill, pattern)
    return os.path.join(folder_of(job), name)


def _for_bash(path: str) -> str:
    return '"$SLURMD_NODENAME"'.join(map(quote, path.split(_HOST)))


def _own(job: Element) -> dict[str, object]:
    batch, options = job.batch, job.batch.submission.options
    cpus, tasks = cpus_of(options), tasks_of(options)
    variables: dict[str, object] = {
        **dict.fromkeys(["JOB_ID", "JOBID"], job.id),
        **dict.fromkeys(["NNODES", "JOB_NUM_NODES"], 1),
        **dict.fromkeys(["NODEID", "PROCID", "LOCALID", "GTIDS"], 0),
        **dict.fromkeys(["CPUS_ON_NODE", "JOB_CPUS_PER_NODE"], batch.resources[0].cpus or cpus),
        "JOB_NAME": batch.submission.name,
        "SUBMIT_DIR": batch.submission.folder,
        "SUBMIT_HOST": os.uname().nodename,
        "TASKS_PER_NODE": tasks,
    }
    if options.keys() & {"ntasks", "ntasks-per-node", "tasks-per-node"}:
        variables |= {"NTASKS": tasks, "NPROCS": tasks}
    for name, option, value in (
        ("CPUS_PER_TASK", "cpus-per-task", count_of(options, "cpus-per-task")),
        ("NTASKS_PER_NODE", "ntasks-per-node", tasks),
        ("MEM_PER_NODE", "mem", megabytes_of(options, "mem")),
        ("MEM_PER_CPU", "mem-per-cpu", megabytes_of(options, "mem-per-cpu")),
        ("JOB_PARTITION", "partition", options.get("partition")),
        ("JOB_ACCOUNT", "account", options.get("account")),
        ("JOB_DEPENDENCY", "dependency", options.get("dependency", "")[:1000]),
    ):
        if option in options:
            variables[name] = value
    if job.index is not None:
        step = re.fullmatch(r"\d+-\d+:(\d+)(%\d*)?", options["array"])
        variables |= {
            "ARRAY_JOB_ID": batch.id,
            "ARRAY_TASK_ID": job.index,
            "ARRAY_TASK_COUNT": len(batch.elements),
            "ARRAY_TASK_MIN": next(iter(batch.elements)),
            "ARRAY_TASK_MAX": next(reversed(batch.elements)),
            "ARRAY_TASK_STEP": step[1] if step else 1,
        }
    own = {f"SLURM_{name}": value for name, value in variables.items()}
    return own | {"SWATH_WRAPPED": 1}  # by which the look-alike srun knows a job
