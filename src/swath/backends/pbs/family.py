"""This module holds what PBS and Torque share: `qsub`, the long form of `qstat`, and messages."""

import math
import re
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence, Set
from functools import cached_property
from typing import ClassVar

from msgspec import structs

from swath.backends import grid, host_output
from swath.backends.base import OptionsT, States
from swath.backends.pbs.site import Record, Site, chosen_queue
from swath.backends.placement import refuse_excess
from swath.formats.causes import COULD_NOT_START, Cause
from swath.model.errors import SchedulerError, SchedulerUnclear
from swath.model.jobs import ArrayJob, Caps, Dependency, ElementState, Fate, Phase
from swath.model.resources import Resources
from swath.model.units import MIB
from swath.transport.shell import Command, Reply

_CALLERS_VARIABLES = ("PBS_QSTAT_", "PBS_DPREFIX")  # these hide jobs, or redefine directives
_JOB_ID = r"(\d+)(?:\[(\d*)\])?(?:[.@]\S+)?"
_NOT_NOW = re.compile(
    r"cannot connect to|would exceed|Maximum number of jobs|exceeds server or queue size limit"
    r"|Queue is not enabled|Server shutting down|No free connections|temporarily unavailable"
    r"|Invalid Job Dependency",  # it was forgotten just now
    re.IGNORECASE,
)
_UNCLEAR = re.compile(
    r"Invalid credential|protocol|End of File|timed? ?out|Premature end|internal|System error",
    re.IGNORECASE,
)
_GONE = re.compile(
    r"Unknown (Job|Array) Id|nonexistent job|Job has finished|invalid for (state|finished)", re.I
)


class PbsFamily(grid.GridBackend[OptionsT]):
    """This base of `Pbs` and `Torque` submits with `qsub` and polls `qstat -f`.

    The abstract methods are the places where the two differ.
    """

    job_in_script = "$PBS_JOBID"
    # With -V, anyone could read the caller's variables in `qstat -f`.
    own_variables = r"PBS_(?!CONF_FILE|DEFAULT|SERVER\Z)\w+|TMPDIR|NCPUS|CUDA_VISIBLE_DEVICES"

    unset_prefixes = _CALLERS_VARIABLES

    version_pattern: ClassVar[str]  # of `qstat --version`
    causes: ClassVar[Mapping[int, Cause]]  # by exit status
    cores_resource: ClassVar[str]  # in a queue's limits
    node_failures: ClassVar[Set[int]]  # the exit statuses of a job whose node went down

    _site: Site

    @abstractmethod
    def _options(self, job: ArrayJob) -> list[str]:
        """Return the words for `qsub` in which the dialects differ."""

    @abstractmethod
    def _opening(self, job: ArrayJob) -> str:
        """Return a line of bash that deals with the output that the node has spooled."""

    @abstractmethod
    def _listing(self, jobs: Sequence[str]) -> Reply:
        """Run the long form of `qstat`, with a record for each element."""

    @abstractmethod
    def _elements(self, job: str, listed: Mapping[int | None, Record]) -> dict[int, ElementState]:
        """Return a job's states from its records. That of a whole array or plain job is at None."""

    @abstractmethod
    def _delete_some(self, job: str, elements: Set[int]) -> None:
        """Delete these elements, while others of the array live on."""

    @abstractmethod
    def _condition(self, dependency: Dependency) -> str:
        """Return the word for a dependency, such as afterok.

        Neither scheduler has one for pairs of elements, so those wait for the whole array.
        """

    def check(self, resources: Resources) -> None:
        # The queues that we know are this server's.
        queue = chosen_queue(resources)
        if "@" not in (queue or ""):
            self._check_queue(structs.replace(resources, queue=queue))
            refuse_excess(self.caps(resources), resources)

    def caps(self, resources: Resources) -> Caps:
        return Caps() if "@" in (chosen_queue(resources) or "") else self._site.caps(resources)

    def submit(self, job: ArrayJob) -> str:
        reply = self.transport.run(self._submit_command(job))
        ids = [line for line in reply.stdout.splitlines() if re.fullmatch(_JOB_ID, line.strip())]
        if reply.exit_code == 0 and ids:
            return ids[-1].strip()  # sites print notices first
        busy = reply.exit_code and _NOT_NOW.search(reply.stderr)
        raise self._refusal(reply, busy, _UNCLEAR.search(reply.stderr))

    def states(self, jobs: Sequence[str]) -> States:
        listed: dict[str, dict[int | None, Record]] = {}
        for number, index, record in job_records(self._unless_gone("qstat", self._listing(jobs))):
            listed.setdefault(number, {})[index] = record
        return {job: self._elements(job, listed.get(number_of(job), {})) for job in jobs}

    def cancel(self, job: str, elements: Sequence[int] | None = None) -> None:
        if elements is None:
            self._delete(job)
            return
        # PBS mails about each range that it deletes, and Torque calls a range of an array that it
        # has forgotten an unauthorized request.
        live = {n for n, state in self.states([job])[job].items() if state.phase is not Phase.ENDED}
        if not live.issubset(elements):
            self._delete_some(job, live.intersection(elements))
        elif live:
            self._delete(job)

    def look_up(self, job: str) -> tuple[str, Fate]:
        self._check_id(job, r"\d+(\[\])?([.@][\w.@-]+)?", "12345 or 12345[].server")
        number = number_of(job)
        as_array = job if "[" in job else job.replace(number, f"{number}[]", 1)
        for typed in dict.fromkeys([job, as_array]):
            listing = self._unless_gone("qstat", self._listing([typed]))
            found = {index: record for n, index, record in job_records(listing) if n == number}
            if found:
                whole = array_of(next(iter(found.values())))
                elements = [record for index, record in found.items() if index is not None]
                return whole, grid.fate_of(map(_fate, elements or found.values()))
        return job, Fate.UNKNOWN

    def _learn_version(self) -> str:
        reply = self._run("qstat", "--version")
        match = re.search(self.version_pattern, reply.stdout + reply.stderr, re.MULTILINE)
        if not match:
            raise SchedulerError(
                f"the qstat on the PATH is not that of {self.product}: `qstat --version` says "
                f"{reply.complaint.splitlines()[0]!r}."
            )
        return match[1]

    def _learn_site(self) -> list[Record]:
        """Note the queues' limits. Return the attributes of the server and its default queue."""
        servers = [record for _, record in records(self._ask("qstat", "-B", "-f"), "Server")]
        if not servers:
            raise SchedulerUnclear("`qstat -B -f` described no server")
        queues = dict(records(self._ask("qstat", "-Q", "-f"), "Queue"))
        self._site = Site(servers[0], queues, self.cores_resource)
        self._queues = self._site.times()
        return [servers[0], queues.get(servers[0].get("default_queue", ""), {})]

    def _ended(self, element: Record, words: str = "") -> ElementState:
        host = host_of(element)
        if (status := grid.number(exit_status(element))) is None:
            return ElementState(Phase.ENDED, words or "it has ended", host=host)
        if status in self.node_failures:
            words = f"its node failed (exit status {status})"
            return ElementState(Phase.ENDED, words, Cause.LOST, host=host, host_failed=True)
        cause = Cause.START if status == COULD_NOT_START else self.causes.get(status)
        return ElementState(Phase.ENDED, f"exit status {status}", cause, host=host)

    def _submit_command(self, job: ArrayJob) -> Command:
        wants = job.resources
        options = {
            "-N": grid.tagged_name(job),
            "-l": wants.time and f"walltime={grid.clock(wants.time)}",
            "-W": job.after and f"depend={self._conditions(job.after)}",
            "-q": wants.queue,
            "-A": wants.account,
            "-p": wants.priority and max(-1024, min(wants.priority, 1023)),
        }
        command = ["qsub", *grid.option_words(options), *self._options(job), *wants.cluster_options]
        # Jobs start under umask 077, and Torque's option for that affects only its own files.
        script = host_output.redirected(job, f"umask {self._umask}", self._opening(job))
        return Command(command, script, unset_prefixes=_CALLERS_VARIABLES)

    def _conditions(self, after: Sequence[Dependency]) -> str:
        jobs: dict[str, list[str]] = {}
        for dependency in after:
            jobs.setdefault(self._condition(dependency), []).append(dependency.job)
        return ",".join(":".join([condition, *ids]) for condition, ids in jobs.items())

    @cached_property
    def _umask(self) -> str:
        return self._ask("sh", "-c", "umask").strip()

    def _delete(self, *words: str) -> None:
        self._unless_gone("qdel", self._run("qdel", *words))

    def _unless_gone(self, program: str, reply: Reply) -> str:
        """Return a command's output. Raise if it failed, unless only because jobs have ended."""
        complaints = re.findall(rf"^{program}: .*", reply.stderr, re.MULTILINE)
        return grid.output_of(program, reply, complaints and all(map(_GONE.search, complaints)))


def records(listing: str, heading: str) -> Iterator[tuple[str, Record]]:
    """Parse the long form of `qstat` into names and records.

    A record starts with `heading: name`, has indented `key = value` lines, and folds at a tab.
    """
    for name, body in grid.sections(listing.replace("\n\t", ""), rf"{heading}: *(\S+) *$"):
        record: Record = {}
        for key, value in re.findall(r"^    (\S+) = (.*)", body, re.MULTILINE):
            is_rule = value.startswith("[") and key in record  # a limit has a line for each
            record[key] = f"{record[key]},{value}" if is_rule else value
        yield name, record


def job_records(listing: str) -> Iterator[tuple[str, int | None, Record]]:
    """Yield each record with its job number and index. A whole array or a plain job has None."""
    for name, record in records(listing, "Job Id"):
        match = re.fullmatch(_JOB_ID, name)
        if not match or not re.fullmatch("[A-Z]", record.get("job_state", "")):
            raise SchedulerUnclear(f"cannot read what qstat says of the job {name!r}")
        yield match[1], int(match[2]) if match[2] else None, record | {"id": name}


def number_of(job: str) -> str:
    """Return a job's bare number. Commands differ in how much of the server's name they add."""
    return re.split(r"\D", job)[0]


def host_of(element: Record) -> str:
    """Return an element's first host, from a list such as node1/0*2+node2/0*2."""
    return re.split("[/:+]", element.get("exec_host", ""))[0]


def exit_status(element: Record) -> str | None:
    return element.get("Exit_status") or element.get("exit_status")


def running(element: Record) -> ElementState:
    letter, host = element["job_state"], host_of(element)
    if letter in "SU":
        words = f"job {array_of(element)} is suspended"
        return ElementState(Phase.RUNNING, words, notable=True, host=host, suspended=True)
    return ElementState(Phase.RUNNING, letter, host=host)


def held(record: Record) -> ElementState:
    job, holds = array_of(record), record.get("Hold_Types", "")
    words = f"job {job} is held"
    if "o" in holds:
        words += " by an operator"
    elif "u" in holds:
        words += f". `qrls '{job}'` lets it go on"
    return ElementState(Phase.PENDING, words, notable=True)


def array_of(record: Record) -> str:
    return re.sub(r"\[\d+\]", "[]", record["id"])


def megabytes(size: int) -> str:
    return f"{math.ceil(size / MIB)}mb"


def _fate(record: Record) -> Fate:
    if record["job_state"] not in "XFC":
        return Fate.LIVE
    return Fate.SUCCEEDED if exit_status(record) == "0" else Fate.FAILED
