"""This module builds the commands of IBM LSF and OpenLava, and parses their replies."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import structs

from swath.backends import grid, host_output, ranges, signals
from swath.backends.base import BackendOptions, States
from swath.backends.lsf import queues
from swath.backends.placement import refuse_excess, to_avoid, values_of
from swath.formats.causes import COULD_NOT_START, Cause
from swath.formats.manifest import Signals
from swath.model.errors import SchedulerError, SchedulerUnclear
from swath.model.jobs import (
    ArrayJob,
    Caps,
    Dependency,
    ElementState,
    Fate,
    Limits,
    Phase,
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
_COLUMNS = "jobid jobindex stat exec_host exit_code exit_reason delimiter='|'"
_ROW = re.compile(r"(\d+)(?:\[\d+\])?\|(\d+)\|([A-Z]+)\|([^|]*)\|([^|]*)\|(.*)")
_WIDE_ROW = re.compile(r"(\d+)(?:\[\d+\])? +\S+ +([A-Z]+) +\S+ +\S+ +(?:(\S+) +)?\S.*\[(\d+)\] .*")
_HOST_FAILURES = ("TERM_ZOMBIE", "TERM_REMOVE_HUNG_JOB")
_CAUSES = {
    "TERM_MEMLIMIT": Cause.MEMORY,
    "TERM_SWAP": Cause.MEMORY,
    "TERM_RUNLIMIT": Cause.TIME,
    "TERM_CPULIMIT": Cause.TIME,
    "TERM_CWD_NOTEXIST": Cause.START,
    "TERM_PRE_EXEC_FAIL": Cause.START,
    **dict.fromkeys(("TERM_PREEMPT", "TERM_WINDOW", "TERM_LOAD", *_HOST_FAILURES), Cause.LOST),
}
_USABLE_HOST = re.compile(r"^(\S+) +(?:ok|closed_(?:Full|Busy|Excl)) +\S+ +(\S+)", re.MULTILINE)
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
    _queue_limits: dict[str | None, queues.Queue]

    def limits(self) -> Limits:
        version = self._run("bsub", "-V")
        self._is_current = bool(re.search(r"LSF\D*\b1\d\.\d", version.stderr + version.stdout))
        parameters = dict(re.findall(r"(\w+) = (\S+)", self._ask("bparams", "-l")))
        if "MBD_SLEEP_TIME" not in parameters:
            raise SchedulerError("`bparams -l` did not list the parameters of LSF.")
        self._most_priority = grid.least([parameters.get("MAX_USER_PRIORITY")]) or 0
        expressible = {"gpus": self._is_current, "priority": self._most_priority}
        self.unsupported = frozenset(name for name, can in expressible.items() if not can)
        self._queue_limits = queues.read(self._ask("bqueues", "-l"))
        self._queues = {name: queue.times for name, queue in self._queue_limits.items()}
        size = grid.least([parameters.get("MAX_JOB_ARRAY_SIZE")]) or _DEFAULT_ARRAY_SIZE
        return Limits(size, None, self._queues, throttles=True, chains=True, spans_nodes=True)

    def check(self, resources: Resources) -> None:
        if " " not in (queue := _queue_of(resources) or ""):  # of several, LSF picks one that fits
            self._check_queue(structs.replace(resources, queue=queue or None))
            refuse_excess(self.caps(resources), resources)

    def caps(self, resources: Resources) -> Caps:
        name = (_queue_of(resources) or "").partition(" ")[0] or None
        queue, nodes = self._queue_limits.get(name, queues.Queue()), resources.nodes or 1
        where = f"the queue {name!r}" if name else "the default queue"
        set_by = dict.fromkeys(("time", "cpus", "memory"), where)
        default, most = queue.times.default, queue.times.most
        for own in values_of(resources.cluster_options, "-W"):
            if seconds := grid.clock_seconds(f"{own.partition('/')[0]}:00"):
                default, most, set_by["time"] = seconds, seconds, "-W in cluster_options"
        # A limit for each slot grows with the request, and so is no cap.
        memory = queue.memory if self.options.memory_limit == "job" else None
        cpus = queue.slots and max(1, queue.slots // nodes)
        return Caps(default, most, cpus, memory and memory // nodes, set_by=set_by)

    def signals(self, resources: Resources) -> Signals:
        return signals.of_lsf(resources.cluster_options)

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

    def nodes_to_avoid(self, resources: Resources, hosts: Sequence[str]) -> Sequence[str] | None:
        if resources.gpus:  # `bhosts` does not say which other hosts have such GPUs
            return None
        options = resources.cluster_options
        queue = self._queue_limits.get(_queue_of(resources), queues.Queue())
        lists = [queue.hosts, *map(queues.host_names, values_of(options, "-m"))]
        demands = values_of(options, "-R")
        if resources.memory:
            demands.append(f"select[maxmem>={self._size(resources.memory, 'MB')}]")
        filters = [*lists, *(("-R", demand) for demand in demands)]
        suitable = set.intersection(*(self._hosts(resources, *words) for words in filters))
        return to_avoid(hosts, suitable, resources.nodes or 1)

    def avoid(self, job: str, resources: Resources, nodes: Sequence[str]) -> None:
        # These replace all that the job had.
        demands = [self._demands(resources, nodes), *values_of(resources.cluster_options, "-R")]
        words = [word for demand in demands if demand for word in ("-R", demand)]
        self._run("bmod", *(words or ["-Rn"]), job)

    def explain(self, state: ElementState, job_in_script: str, output: str) -> ElementState:
        if not state.cause and f"{job_in_script} {_RUN_LIMIT}" in output.splitlines():
            return structs.replace(state, words=f"it {_RUN_LIMIT}", cause=Cause.TIME)
        return state

    def _submit_command(self, job: ArrayJob) -> Command:
        wants = job.resources
        name = grid.tagged_name(job).replace("+", "_")
        options = {
            "-J": f"{name}[1-{job.size}]" + (f"%{job.throttle}" if job.throttle else ""),
            "-o": "/dev/null",  # without it, each element sends a mail
            "-n": (wants.cpus or 1) * wants.nodes if wants.nodes else wants.cpus,
            "-R": self._demands(wants, job.avoid),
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

    def _hosts(self, wants: Resources, *which: str) -> set[str]:
        """Return the hosts that take jobs, and have enough slots for this one."""
        rows = _USABLE_HOST.findall(self._run("bhosts", "-w", *which).stdout)
        return {name for name, most in rows if (grid.number(most) or math.inf) >= (wants.cpus or 1)}

    def _demands(self, wants: Resources, avoid: Sequence[str]) -> str:
        span = "span[hosts=1]" if (wants.cpus or 1) > 1 else ""
        span = f"span[ptile={wants.cpus or 1}]" if wants.nodes else span
        return " ".join(filter(None, [_elsewhere(avoid), span, self._rusage(wants)]))

    def _limit(self, memory: int, wants: Resources) -> str:
        if self.options.memory_limit == "slot":
            return self._size(memory / (wants.cpus or 1), bare_unit="KB")
        return self._size(memory * (wants.nodes or 1), bare_unit="KB")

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
                yield row[1], row[2], _state(row[1], row[3], row[4], row[5], row[6])
            elif row := _WIDE_ROW.fullmatch(line):
                yield row[1], row[4], _state(row[1], row[2], row[3] or "")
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


def _state(
    job: str, name: str, hosts: str, exit_code: str = "-", reason: str = "-"
) -> ElementState:
    host = re.sub(r"^\d+\*", "", hosts.strip("- ").partition(":")[0])  # as in 4*node1:4*node2
    if name in ("DONE", "EXIT"):
        if exit_code == str(COULD_NOT_START):
            return ElementState(Phase.ENDED, name, Cause.START, host=host)
        words, kind = reason if reason.strip("- ") else name, reason.partition(":")[0]
        failed = kind in _HOST_FAILURES
        return ElementState(Phase.ENDED, words, _CAUSES.get(kind), host=host, host_failed=failed)
    if name in ("UNKWN", "ZOMBI"):  # it often comes back, and until then it may still be writing
        words = f"job {job} is on a silent host ({name})"
        return ElementState(Phase.UNREACHABLE, words, notable=True, host=host)
    if name in ("USUSP", "SSUSP"):
        words = f"job {job} is suspended ({name})"
        return ElementState(Phase.RUNNING, words, notable=True, host=host, suspended=True)
    if name == "PSUSP":
        words = f"job {job} is held ({name}). `bresume {job}` lets it go on"
        return ElementState(Phase.PENDING, words, notable=True)
    if name in ("PEND", "WAIT", "PROV"):
        return ElementState(Phase.PENDING, name)
    return ElementState(Phase.RUNNING, name, host=host)


def _queue_of(wants: Resources) -> str | None:
    return [wants.queue, *values_of(wants.cluster_options, "-q")][-1]


def _elsewhere(hosts: Sequence[str]) -> str:
    tests = " && ".join(f"hname!='{host}'" for host in hosts)
    return tests and f"select[{tests}]"
