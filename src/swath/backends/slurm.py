"""This module is the backend for Slurm."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import ClassVar

from msgspec import structs

from swath.backends import grid, ranges
from swath.backends.base import BackendOptions, States
from swath.formats.causes import COULD_NOT_START, Cause
from swath.model.errors import SchedulerBusy, SchedulerError, SchedulerUnclear
from swath.model.jobs import ArrayJob, Dependency, ElementState, Fate, Limits, Phase, Until
from swath.model.resources import Resources
from swath.model.units import MIB
from swath.transport.shell import Command

# SBATCH_* would override our options, SQUEUE_* and SCANCEL_* would filter, and a driver that is
# itself in a job would pass that job's shape on. SLURM_CONF and its kind must stay.
_OF_A_JOB = (
    "ARRAY_ CPU DISTRIBUTION EXPORT_ENV GPU GTIDS HINT JOB LOCALID MEM_ NNODES NODE NPROCS NTASKS "
    "PROCID RESTART_COUNT STEP TASK THREADS TRES"
)
_CALLERS_VARIABLES = (
    *("SBATCH_", "SQUEUE_", "SCANCEL_", "SCONTROL_", "SRUN_"),
    *(f"SLURM_{name}" for name in _OF_A_JOB.split()),
)
# Sites tell their users to export these, and an option of ours overrules them.
_USERS_DEFAULTS = ("SBATCH_ACCOUNT", "SBATCH_QOS", "SBATCH_RESERVATION")
_QUEUE_FULL = re.compile(r"Max(Submit|Job)|GrpSubmit|temporarily|try again", re.IGNORECASE)
_UNREACHABLE = re.compile(r"Unable to contact slurm controller \(connect failure\)|in standby mode")
_UNCLEAR = re.compile(
    r"timed out|Unable to contact|Zero Bytes|Unexpected m|Connection re|Communication",
    re.IGNORECASE,
)
_ALREADY_ENDED = re.compile(r"already (finished|complet)|Invalid job id", re.IGNORECASE)
_TROUBLE = re.compile(r"denied|Unable to|timed out", re.IGNORECASE)
_ROW = re.compile(r"(\d+)\|([^|]*)\|([A-Z_]+)\|([^|]*)\|(.*)")
_PENDING = {"PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD"}
_ENDED = {
    "COMPLETED": None,
    "FAILED": None,
    "CANCELLED": None,
    "TIMEOUT": Cause.TIME,
    "OUT_OF_MEMORY": Cause.MEMORY,
    **dict.fromkeys(("NODE_FAIL", "BOOT_FAIL", "PREEMPTED", "DEADLINE"), Cause.LOST),
}
_NEVER_STARTS = re.compile(
    r"launch.failed|PartitionConfig|PartitionTimeLimit|Max\w+PerJob|BadConstraints|NeverSatis"
)
_NOTABLE = re.compile(r"JobHeld|PartitionDown|PartitionInactive|ReqNodeNotAvail|Invalid")
_RANGES_PER_CANCEL = 500


class Slurm(grid.GridBackend[BackendOptions]):
    """The Slurm backend submits with `sbatch` and polls `squeue`. It needs no accounting database.

    The id of a job on another cluster is `NUMBER;CLUSTER`, as `sbatch --parsable` prints it.
    """

    index_in_script = "$SLURM_ARRAY_TASK_ID"
    job_in_script = "$SLURM_JOB_ID"
    requeue_guard = '[ "${SLURM_RESTART_COUNT:-0}" = 0 ] || exit 0'

    product = "Slurm"
    set_variables: ClassVar[Mapping[str, str]] = {"SLURM_BITSTR_LEN": "0"}  # cut no list of indices
    unset_prefixes = _CALLERS_VARIABLES

    _clusters = frozenset({""})  # this one, and those that cluster_options name

    def limits(self) -> Limits:
        self._ask("sbatch", "--version")  # the program whose absence people will understand
        config = self._ask("scontrol", "show", "config")
        numbers = dict(
            re.findall(r"\b(MaxArraySize|MaxJobCount|max_array_tasks) *= *(\d+)", config)
        )
        if "MaxArraySize" not in numbers:
            raise SchedulerError(f"scontrol show config gave no MaxArraySize: {config[:200]!r}")
        if not (size := min(map(int, numbers.values()))):
            raise SchedulerError("this Slurm has job arrays turned off (MaxArraySize=0).")
        self._queues = {}
        for line in self._ask("scontrol", "--all", "--oneliner", "show", "partition").splitlines():
            if line.startswith("PartitionName="):
                partition = dict(re.findall(r"(\w+)=(\S*)", line))
                default, most = partition.get("DefaultTime", ""), partition.get("MaxTime", "")
                times = grid.queue_times(default, most)
                self._queues[partition["PartitionName"]] = times
                if partition.get("Default") == "YES":
                    self._queues[None] = times
        jobs = int(numbers.get("MaxJobCount", 0)) or None
        return Limits(size, jobs, self._queues, throttles=True, withdraws=True, chains=True)

    def check(self, resources: Resources) -> None:
        options = " ".join(resources.cluster_options)
        if clusters := re.search(r"(?:^| )(?:-M ?|--clusters?[ =])(\S+)", options):
            self._clusters |= set(clusters[1].split(","))
            return  # the partitions that we know are another cluster's
        queues = resources.queue.split(",") if resources.queue else [None]
        if len(queues) > 1 or re.search(r"(^| )(-[pq]|--(partition|qos))", options):
            resources = structs.replace(resources, time=None)  # another limit may apply
        for queue in queues:
            self._check_queue(structs.replace(resources, queue=queue))

    def submit(self, job: ArrayJob) -> str:
        reply = self.transport.run(self._submit_command(job))
        ids: list[str] = re.findall(r"^\d+(?:;\S+)?$", reply.stdout, re.MULTILINE)
        if reply.exit_code == 0 and ids:
            return ids[-1]
        # A site's notice can hold any words, so only sbatch's own lines count.
        errors = "\n".join(re.findall(r"^sbatch: .*", reply.stderr, re.MULTILINE))
        unclear = reply.exit_code == 0 or _UNCLEAR.search(errors)
        busy = _UNREACHABLE.search(errors) or (not unclear and _QUEUE_FULL.search(errors))
        hint = f"\n{grid.ONLY_LOWER}" * ((job.resources.priority or 0) > 0 and "nice" in errors)
        raise self._refusal(reply, busy, unclear, reply.complaint + hint)

    def find(self, tag: str) -> str | None:
        for cluster in sorted(self._clusters):
            listing = self._squeue(cluster, "ArrayJobID:|,Comment:|,Name:|")
            if match := re.search(rf"^(\d+)\|(.*\.)?{tag}\|", listing, re.MULTILINE):
                return f"{match[1]};{cluster}" if cluster else match[1]
        return None

    def states(self, jobs: Sequence[str]) -> States:
        states: States = {job: {} for job in jobs}
        for cluster in {job.partition(";")[2] for job in jobs}:
            columns = "ArrayJobID:|,ArrayTaskID:|,State:|,exit_code:|,Reason:|"
            for number, indices, state in _rows(self._squeue(cluster, columns)):
                elements = states.get(f"{number};{cluster}" if cluster else number)
                if elements is not None:
                    listed = ranges.in_answer("squeue", indices.partition("%")[0])
                    elements.update(dict.fromkeys(listed, state))
        return states

    def cancel(self, job: str, elements: Sequence[int] | None = None) -> None:
        if elements is None:
            self._act_on(job, "scancel")
            return
        for batch in ranges.batches(elements, _RANGES_PER_CANCEL):
            self._act_on(job, "scancel", suffix=f"_[{','.join(batch)}]")

    def look_up(self, job: str) -> tuple[str, Fate]:
        self._check_id(job, r"\d+(_\d+)?", "12345 or 12345_7")
        listing = ("squeue", "--all", "--noheader", "--states=all", "--format=%T", f"--jobs={job}")
        reply = self._run(*listing)
        fates = _fates(grid.output_of("squeue", reply, _ALREADY_ENDED.search(reply.complaint)))
        if Fate.LIVE not in fates:  # squeue forgets each element minutes after its end
            with suppress(SchedulerBusy, SchedulerError):
                accounts = self._ask("sacct", "-n", "-X", "-P", "-o", "State", "-j", job)
                fates |= _fates(accounts) - {Fate.LIVE}
        return job, grid.fate_of(fates)

    def withdraw(self, job: str) -> Sequence[int]:
        # scancel filters a list that it fetched earlier, so without the hold it kills new starters.
        self._act_on(job, "scontrol", "hold")
        elements = self.states([job])[job]
        self._act_on(job, "scancel", "--state=PENDING")
        return [index for index, state in elements.items() if state.phase is Phase.PENDING]

    def explain(self, state: ElementState, job_in_script: str, output: str) -> ElementState:
        # Without cgroups, only these lines tell a memory kill from any other.
        about = re.compile(rf"error: (.*\b(?:JOB |Job |StepId=){re.escape(job_in_script)}\b.*)")
        lines = dict.fromkeys(line.strip("* ") for line in about.findall(output))
        words = "; ".join(filter(None, [state.words, *lines]))
        cause = state.cause
        if re.search(r"memory limit|oom.kill", words):
            cause = Cause.MEMORY
        elif "DUE TO TIME LIMIT" in words:
            cause = Cause.TIME
        return ElementState(state.phase, words, cause)

    def _submit_command(self, job: ArrayJob) -> Command:
        if "\\" in job.output_folder:
            raise SchedulerError(
                "Slurm cannot write to a path with a backslash. Choose another --store."
            )
        wants = job.resources
        own_comment = any(word.startswith("--comment") for word in wants.cluster_options)
        output = job.output_folder.replace("%", "%%") + "/%N.out"
        options = {
            "job-name": f"{job.name}.{job.tag}" if own_comment else job.name,
            "comment": job.tag,
            "array": f"0-{job.size - 1}" + (f"%{job.throttle}" if job.throttle else ""),
            "output": output if job.output_folder else "/dev/null",
            "open-mode": "append",
            "export": "ALL",
            "dependency": _dependency(job.after),
            "kill-on-invalid-dep": job.after and "yes",
            "cpus-per-task": wants.cpus,
            "mem": wants.memory and f"{math.ceil(wants.memory / MIB)}M",
            "time": wants.time and math.ceil(wants.time / 60),
            "tmp": wants.disk and f"{math.ceil(wants.disk / MIB)}M",
            "gres": wants.gpus and f"gpu:{wants.gpus}",
            "partition": wants.queue,
            "account": wants.account,
            "nice": wants.priority and -wants.priority,
        }
        words = [f"--{name}={value}" for name, value in options.items() if value]
        command = ["sbatch", "--parsable", *words, *wants.cluster_options]
        kept = {name: job.environment[name] for name in _USERS_DEFAULTS if name in job.environment}
        return Command(command, job.script, kept, _CALLERS_VARIABLES)

    def _squeue(self, cluster: str, columns: str) -> str:
        options = ("--me", "--all", "--noheader", "--states=all", f"--Format={columns}")
        return self._ask("squeue", *_on(cluster), *options)

    def _act_on(self, job: str, program: str, *words: str, suffix: str = "") -> None:
        number, _, cluster = job.partition(";")
        reply = self._run(program, *_on(cluster), *words, number + suffix)
        harmless = _ALREADY_ENDED.search(reply.complaint) and not _TROUBLE.search(reply.complaint)
        grid.output_of(program, reply, harmless)


def _dependency(after: Sequence[Dependency]) -> str:
    terms = []
    for each in after:
        number = each.job.partition(";")[0]
        if each.until is Until.PARTNER and len(after) == 1:
            # aftercorr alone would also fail the follower of an element that ended badly after some
            # successes, or that Slurm has forgotten. Slurm cannot mix "or" with "and".
            return f"aftercorr:{number}?afterany:{number}"
        terms.append(f"after{'any' if each.until in (Until.END, Until.PARTNER) else 'ok'}:{number}")
    return ",".join(terms)


def _fates(listing: str) -> set[Fate]:
    names = re.findall(r"^([A-Z_]+)(?: by \d+)?$", listing, re.MULTILINE)
    fates = dict.fromkeys(_ENDED, Fate.FAILED) | {"COMPLETED": Fate.SUCCEEDED}
    return {fates.get(name, Fate.LIVE) for name in names}


def _on(cluster: str) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []


def _rows(listing: str) -> Iterator[tuple[str, str, ElementState]]:
    for line in listing.splitlines():
        if not re.match(r"\d+\|", line):  # a site's notice
            continue
        match = _ROW.fullmatch(line.strip().removesuffix("|"))
        if not match:
            raise SchedulerUnclear(f"cannot read this line from squeue: {line!r}")
        number, indices, name, wait_status, reason = match.groups()
        # Plain jobs have no index, and neither has what is left of cancelled pending elements.
        if indices != "N/A":
            yield number, indices, _state(name, wait_status, "" if reason == "None" else reason)


def _state(name: str, wait_status: str, reason: str) -> ElementState:
    if name in _PENDING:
        if _NEVER_STARTS.search(reason):
            return ElementState(Phase.BLOCKED, f"Slurm will never start it: {reason}", Cause.START)
        return ElementState(Phase.PENDING, reason, notable=bool(_NOTABLE.match(reason)))
    if name == "SPECIAL_EXIT":
        return ElementState(Phase.BLOCKED, "Slurm requeued and held it (SPECIAL_EXIT)")
    if name not in _ENDED:
        return ElementState(Phase.RUNNING, name)
    never_ran = name == "FAILED" and wait_status == str(COULD_NOT_START << 8)
    words = f"{name} ({reason})" if reason and name != "CANCELLED" else name
    return ElementState(Phase.ENDED, words, Cause.START if never_ran else _ENDED[name])
