"""This module is the backend for IBM LSF and OpenLava."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Literal

from swath.backends import grid, host_output, ranges
from swath.backends.base import BackendOptions, States
from swath.formats.causes import COULD_NOT_START, Cause
from swath.model.errors import SchedulerError, SchedulerUnclear
from swath.model.jobs import (
    ArrayJob,
    Dependency,
    ElementState,
    Fate,
    Limits,
    Phase,
    QueueTimes,
    Until,
)
from swath.model.resources import Resources
from swath.transport.shell import Command

# These would move or hide the id of a new job, make bsub wait for it, or reshape bjobs.
_CALLERS_VARIABLES = ("BSUB_QUIET", "BSUB_STDERR", "BSUB_BLOCK", "LSB_BJOBS_")
# Otherwise a command waits for ever for a master that is down, or for room in the queue.
_TRY_ONCE = {"LSB_NTRIES": "1"}
_NOT_NOW = re.compile(
    r"job threshold reached|reached its job limit|Queue has been closed|No job Id can be used"
    r"|Connection refused|Cannot connect to LSF|LSF is down|LIM is down|not responding"
    r"|No matching job found",  # one that it waits for was forgotten just now
    re.IGNORECASE,
)
_UNCLEAR = re.compile(r"time ?out|timed out|XDR|protocol|internal error|library call", re.I)
_NOT_FOUND = re.compile(r"is not found|No (\w+ )*(job|array)s? found")
_ALREADY_ENDED = re.compile(r"already finished|No matching job|Operation is in progress")
_COLUMNS = "jobid jobindex stat exit_code exit_reason delimiter='|'"
_ROW = re.compile(r"(\d+)(?:\[\d+\])?\|(\d+)\|([A-Z]+)\|([^|]*)\|(.*)")
_WIDE_ROW = re.compile(r"(\d+)(?:\[\d+\])? +\S+ +([A-Z]+) .*\[(\d+)\] .*")
_CAUSES = {
    "TERM_MEMLIMIT": Cause.MEMORY,
    "TERM_SWAP": Cause.MEMORY,
    "TERM_RUNLIMIT": Cause.TIME,
    "TERM_CPULIMIT": Cause.TIME,
    "TERM_CWD_NOTEXIST": Cause.START,
    "TERM_PRE_EXEC_FAIL": Cause.START,
}
_NOTABLE = {"PSUSP": "is held", "UNKWN": "is on a silent host", "ZOMBI": "is on a silent host"}
_RUN_LIMIT = "reached its run limit"
_UNIT_BYTES = {"KB": 1 << 10, "MB": 1 << 20, "GB": 1 << 30, "TB": 1 << 40}
_DEFAULT_ARRAY_SIZE = 1000
_RANGES_PER_CANCEL = 20


class LsfOptions(BackendOptions, frozen=True, kw_only=True):
    """These are the settings under [backend.lsf], which say how the site counts memory."""

    # The site's LSF_UNIT_FOR_LIMITS, for an LSF that takes only bare numbers.
    memory_unit: Literal["KB", "MB", "GB", "TB"] | None = None
    memory_limit: Literal["job", "slot"] = "job"  # what the site applies -M to
    memory_reservation: Literal["job", "slot"] = "job"  # and rusage[]


class Lsf(grid.GridBackend[LsfOptions]):
    """The LSF backend submits with `bsub` and polls `bjobs`. LSF counts elements from 1."""

    options_type = LsfOptions
    index_in_script = "$((LSB_JOBINDEX - 1))"
    job_in_script = "${LSB_JOBID}[$LSB_JOBINDEX]"
    script_preamble = "unset LSB_NTRIES"
    # A job inherits the caller's variables, but not exported functions such as `module`.
    own_variables = r"LS[BF]?_\w+|TMPDIR|OMP_NUM_THREADS|CUDA_VISIBLE_DEVICES\w*"

    product = "LSF"
    set_variables = _TRY_ONCE
    unset_prefixes = _CALLERS_VARIABLES

    _is_current: bool  # LSF 10 has units, -rn, -gpu and `bjobs -o`; older ones and OpenLava do not
    _most_priority: int

    def limits(self) -> Limits:
        version = self._run("bsub", "-V")
        self._is_current = bool(re.search(r"LSF\D*\b1\d\.\d", version.stderr + version.stdout))
        parameters = dict(re.findall(r"(\w+) = (\S+)", self._ask("bparams", "-l")))
        if "MBD_SLEEP_TIME" not in parameters:
            raise SchedulerError("`bparams -l` did not list the parameters of LSF.")
        self._most_priority = grid.least([parameters.get("MAX_USER_PRIORITY")]) or 0
        expressible = {"gpus": self._is_current, "priority": self._most_priority}
        self.unsupported = frozenset(name for name, can in expressible.items() if not can)
        self._queues = _queue_times(self._ask("bqueues", "-l"))
        size = grid.least([parameters.get("MAX_JOB_ARRAY_SIZE")]) or _DEFAULT_ARRAY_SIZE
        return Limits(size, None, self._queues, throttles=True, chains=True)

    def check(self, resources: Resources) -> None:
        if "-q" not in resources.cluster_options:
            self._check_queue(resources)

    def submit(self, job: ArrayJob) -> str:
        reply = self.transport.run(self._submit_command(job))
        if match := re.search(r"Job <(\d+)> is submitted", reply.stdout + reply.stderr):
            return match[1]
        # Every refusal has the same exit status.
        unclear = reply.exit_code == 0 or _UNCLEAR.search(reply.stderr)
        raise self._refusal(reply, not unclear and _NOT_NOW.search(reply.stderr), unclear)

    def find(self, tag: str) -> str | None:
        match = re.search(rf"^(\d+) .*\.{tag}\[", self._bjobs("-A", "-w"), re.MULTILINE)
        return match[1] if match else None

    def states(self, jobs: Sequence[str]) -> States:
        states: States = {job: {} for job in jobs}
        for job, index, state in self._elements(jobs):
            if job in states:
                states[job][int(index) - 1] = state
        return states

    def cancel(self, job: str, elements: Sequence[int] | None = None) -> None:
        if elements is None:
            self._bkill(job)
            return
        for runs in ranges.batches((index + 1 for index in elements), _RANGES_PER_CANCEL):
            self._bkill(f"{job}[{','.join(runs)}]")

    def look_up(self, job: str) -> tuple[str, Fate]:
        self._check_id(job, r"[1-9]\d*(\[[1-9]\d*\])?", "12345 or 12345[7]")
        row = rf"(?m)^{job.partition('[')[0]}(?:\[\d+\])? +\S+ +([A-Z]+) "
        ended = {"DONE": Fate.SUCCEEDED, "EXIT": Fate.FAILED}
        names = re.findall(row, self._bjobs("-w", job))
        return job, grid.fate_of(ended.get(name, Fate.LIVE) for name in names)

    def explain(self, state: ElementState, job_in_script: str, output: str) -> ElementState:
        if not state.cause and f"{job_in_script} {_RUN_LIMIT}" in output.splitlines():
            return ElementState(state.phase, f"it {_RUN_LIMIT}", Cause.TIME)
        return state

    def _submit_command(self, job: ArrayJob) -> Command:
        wants = job.resources
        name = grid.tagged_name(job).replace("+", "_")
        span = "span[hosts=1]" if (wants.cpus or 1) > 1 else ""
        options = {
            "-J": f"{name}[1-{job.size}]" + (f"%{job.throttle}" if job.throttle else ""),
            "-o": "/dev/null",  # without it, each element sends a mail
            "-n": wants.cpus,
            "-R": f"{span} {self._rusage(wants)}".strip(),
            "-M": wants.memory and self._limit(wants.memory, wants),
            "-W": wants.time and math.ceil(wants.time / 60),
            "-gpu": self._is_current and self._gpus(wants),
            "-w": " && ".join(map(self._condition, job.after)),
            "-q": wants.queue,
            "-P": wants.account,
            "-sp": wants.priority and self._most_priority and self._priority(wants.priority),
        }
        words = grid.option_words(options)
        if job.after and self._is_current:
            words.append("-ti")  # or it would stay for ever once it can never start
        command = ["bsub", *words, *["-rn"] * self._is_current, *wants.cluster_options]
        witness = host_output.on_signal("USR2", f'echo "{self.job_in_script} {_RUN_LIMIT}"')
        script = host_output.redirected(job, witness)
        # bsub reads directives even inside the quotes around a path or a setup command.
        script = re.sub(r"(?im)^(?=[ \t]*#[ \t]*BSUB)", "''", script)
        return Command(command, script, _TRY_ONCE, _CALLERS_VARIABLES)

    def _condition(self, dependency: Dependency) -> str:
        # An element that ends badly may still have had successes, whose followers must run.
        if dependency.until is Until.PARTNER:
            return f"ended({dependency.job}[*])"
        if dependency.until is Until.END or (
            dependency.until is Until.SUCCESS and not self._is_current
        ):
            return f"ended({dependency.job})"
        return f"done({dependency.job})"

    def _limit(self, memory: int, wants: Resources) -> str:
        slots = wants.cpus if self.options.memory_limit == "slot" else None
        return self._size(memory / (slots or 1), bare_unit="KB")

    def _rusage(self, wants: Resources) -> str:
        slots = wants.cpus if self.options.memory_reservation == "slot" else None
        sizes = {"mem": wants.memory, "tmp": wants.disk}
        parts = [
            f"{n}={self._size(size / (slots or 1), 'MB')}" for n, size in sizes.items() if size
        ]
        return f"rusage[{':'.join(parts)}]" if parts else ""

    def _size(self, size: float, bare_unit: str) -> str:
        """Format a size. `bare_unit` is the option's own unit, unless the site's is larger."""
        unit = self.options.memory_unit
        if self._is_current and not unit:
            return f"{math.ceil(size / _UNIT_BYTES['MB'])}MB"
        return str(math.ceil(size / max(_UNIT_BYTES[unit or "KB"], _UNIT_BYTES[bare_unit])))

    def _gpus(self, wants: Resources) -> str:
        if not wants.gpus:
            return ""
        scope = "/host" if self.options.memory_reservation == "slot" else ""
        model = f":gmodel={wants.gpus.model}" if wants.gpus.model else ""
        return f"num={wants.gpus.count}{scope}:j_exclusive=yes{model}"

    def _priority(self, priority: int) -> int:
        """Count a priority from the middle of LSF's range, which a job gets if it names none."""
        return max(1, min(self._most_priority // 2 + priority, self._most_priority))

    def _elements(self, jobs: Sequence[str]) -> Iterator[tuple[str, str, ElementState]]:
        form = ("-noheader", "-o", _COLUMNS) if self._is_current else ("-w",)
        for line in self._bjobs(*form, *jobs).splitlines():
            if row := _ROW.fullmatch(line):
                yield row[1], row[2], _state(row[1], row[3], row[4], row[5])
            elif row := _WIDE_ROW.fullmatch(line):
                yield row[1], row[3], _state(row[1], row[2])
            elif line.startswith(tuple(jobs)):
                raise SchedulerUnclear(f"cannot read this line from bjobs: {line!r}")

    def _bjobs(self, *words: str) -> str:
        # Its exit status for "nothing found" differs by site, and can be that of a dead master.
        reply = self._run("bjobs", "-a", *words)
        doubts = [line for line in reply.stderr.splitlines() if not _NOT_FOUND.search(line)]
        if any(map(_NOT_NOW.search, doubts)) or (reply.exit_code and (doubts or not reply.stderr)):
            raise grid.failed("bjobs", reply.complaint)
        return reply.stdout

    def _bkill(self, target: str) -> None:
        reply = self._run("bkill", target)
        harmless = all(map(_ALREADY_ENDED.search, reply.complaint.splitlines()))
        grid.output_of("bkill", reply, harmless)


def _state(job: str, name: str, exit_code: str = "-", reason: str = "-") -> ElementState:
    if name in ("DONE", "EXIT"):
        if exit_code == str(COULD_NOT_START):
            return ElementState(Phase.ENDED, name, Cause.START)
        words = reason if reason.strip("- ") else name
        return ElementState(Phase.ENDED, words, _CAUSES.get(reason.partition(":")[0]))
    # A job on a silent host often comes back, and until then it may still be writing.
    phase = Phase.PENDING if name in ("PEND", "PSUSP", "WAIT", "PROV") else Phase.RUNNING
    if name in _NOTABLE:
        return ElementState(phase, f"job {job} {_NOTABLE[name]} ({name})", notable=True)
    return ElementState(phase, name)


def _queue_times(listing: str) -> grid.Queues:
    """Parse `bqueues -l`, which puts a queue's default limits before its maximum ones."""
    queues: grid.Queues = {}
    for name, text in grid.sections(listing, r"QUEUE: *(\S+)"):
        defaults, _, maxima = text.rpartition("MAXIMUM LIMITS:")
        most = _run_limit(maxima)
        queues[name] = QueueTimes(_run_limit(defaults) or most, most)
        if "This is the default queue" in text:
            queues[None] = queues[name]
    return queues


def _run_limit(text: str) -> float | None:
    """Parse RUNLIMIT, whose value stands under its heading, after that of any CPULIMIT."""
    match = re.search(r"^ *(CPULIMIT +)?RUNLIMIT.*\n(.*)", text, re.MULTILINE)
    minutes = re.findall(r"(\d+(?:\.\d*)?) min", match[2]) if match else []
    return float(minutes[-1]) * 60 if minutes else None
