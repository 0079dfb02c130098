"""This module is the backend for OpenPBS and PBS Pro."""

import re
from collections.abc import Mapping, Sequence, Set
from typing import ClassVar

from swath.backends import grid, host_output, ranges
from swath.backends.base import BackendOptions
from swath.backends.pbs.family import PbsFamily, Record, job_records, megabytes, number_of
from swath.formats.causes import Cause
from swath.model.errors import SchedulerBusy, SchedulerError
from swath.model.jobs import ArrayJob, Dependency, ElementState, Limits, Phase, Until
from swath.model.resources import Resources
from swath.transport.shell import Reply

_DEFAULT_ARRAY_SIZE = 10_000
_JOBS_PER_LISTING = 200
_NEVER_STARTS = re.compile(r"Can Never Run|too many failed attempts", re.IGNORECASE)
_FINISHED_ELSEWHERE = "92"  # the substate of a job that was moved to another server
_LIMITS = {
    **dict.fromkeys(("mem", "vmem", "pvmem"), Cause.MEMORY),
    **dict.fromkeys(("walltime", "cput", "pcput"), Cause.TIME),
}
# The node daemon writes its reason to the job's spooled output just before it sends SIGTERM.
_COPY_THE_REASON = 'sed -n "s/^=>> PBS: /$PBS_JOBID: /p" </dev/stderr'


class PbsOptions(BackendOptions, frozen=True, kw_only=True):
    """These are the settings under [backend.pbs], which name the site's own resources."""

    disk_resource: str | None = None  # the site's name for a node's scratch space
    gpu_model_resource: str | None = None  # and for the model of its GPUs
    chunk: str | None = None  # more for the select statement, such as "model=rome"


class Pbs(PbsFamily[PbsOptions]):
    """The PBS backend asks for one chunk for each element. It needs no job history."""

    options_type = PbsOptions
    index_in_script = "${PBS_ARRAY_INDEX:-0}"
    own_variables = f"{PbsFamily.own_variables}|OMP_NUM_THREADS"

    product = "PBS"
    version_pattern = r"^pbs_version = \D*(\d+)"
    causes: ClassVar[Mapping[int, Cause]] = {
        **dict.fromkeys((-26, -27), Cause.MEMORY),
        **dict.fromkeys((-28, -29), Cause.TIME),
        **dict.fromkeys((-1, -2, -10), Cause.START),
    }

    _keeps_history: bool

    def limits(self) -> Limits:
        version = int(self._learn_version())
        site = self._learn_site()
        self._keeps_history = site[0].get("job_history_enable") == "True"
        self.unsupported = frozenset(() if self.options.disk_resource else {"disk"})
        size = grid.least(level.get("max_array_size") for level in site)
        jobs = grid.least(
            most
            for level in site
            for most in re.findall(r"\[u:PBS_GENERIC=(\d+)\]", level.get("max_queued", ""))
        )
        return Limits(
            size or _DEFAULT_ARRAY_SIZE,
            jobs,
            self._queues,
            throttles=22 <= version < 2000 or version >= 2021,  # PBS Pro counts in years
            chains=True,
        )

    def check(self, resources: Resources) -> None:
        super().check(resources)
        if resources.gpus and resources.gpus.model and not self.options.gpu_model_resource:
            raise SchedulerError(
                f"gpus = {resources.gpus} names a model, and each PBS site has its own resource "
                "for that. Set gpu_model_resource under [backend.pbs], or give only a number."
            )
        if self._chunk(resources) and any("select=" in w for w in resources.cluster_options):
            raise SchedulerError(
                "the select statement in cluster_options would replace the one for cpus, memory, "
                "disk and gpus. Move what it adds to chunk under [backend.pbs]."
            )

    def submit(self, job: ArrayJob) -> str:
        own = super().submit(job)
        if not job.after or self._keeps_history:
            return own
        # PBS takes a job that waits for one that it has just forgotten, and then drops it.
        ids = [own, *(dependency.job for dependency in job.after)]
        try:
            listing = self._unless_gone("qstat", self._run("qstat", "-f", *ids))
        except SchedulerBusy:
            return own
        letters = {number: record["job_state"] for number, _, record in job_records(listing)}
        if letters.get(number_of(own), "H") != "H" or letters.keys() >= {*map(number_of, ids[1:])}:
            return own
        self._delete(own)
        raise SchedulerBusy("a job that this one waits for ended just as it was submitted")

    def find(self, tag: str) -> str | None:
        # qselect matches only whole names, and the tag is the end of one.
        jobs = self._ask("qselect", "-u", self._ask("id", "-un").strip()).split()
        for start in range(0, len(jobs), _JOBS_PER_LISTING):
            reply = self._run("qstat", "-f", *jobs[start : start + _JOBS_PER_LISTING])
            for _, _, record in job_records(self._unless_gone("qstat", reply)):
                if record.get("Job_Name", "").endswith(f".{tag}"):
                    return record["id"]
        return None

    def explain(self, state: ElementState, job_in_script: str, output: str) -> ElementState:
        # Without job history, PBS forgets why an element died.
        match = re.search(rf"(?m)^{re.escape(job_in_script)}: (job killed: (\S*).*)", output)
        if not match:
            return state
        return ElementState(state.phase, match[1], _LIMITS.get(match[2], state.cause))

    def _delete_some(self, job: str, elements: Set[int]) -> None:
        # Given several parts of one array, the qdel of OpenPBS 23.06 skips some in silence.
        for run in ranges.condense(elements):
            self._delete(job.replace("[]", f"[{run}]"))

    def _options(self, job: ArrayJob) -> list[str]:
        # -f leaves no qsub behind in the background, and -C '' reads no directives in the script.
        words = ["-f", "-C", "", "-j", "oe", "-o", "/dev/null", "-m", "n"]
        if job.size == 1:  # PBS has no range of one, and no array that is not rerunnable
            words += ["-r", "n"]
        else:
            throttle = f"%{job.throttle}" if job.throttle else ""
            words += ["-r", "y", "-J", f"0-{job.size - 1}{throttle}"]
        chunk = self._chunk(job.resources)
        return [*words, "-l", f"select=1:{chunk}"] if chunk else words

    def _condition(self, dependency: Dependency) -> str:
        return "afterany" if dependency.until in (Until.END, Until.PARTNER) else "afterok"

    def _opening(self, job: ArrayJob) -> str:
        return host_output.on_signal("TERM", _COPY_THE_REASON)

    def _chunk(self, wants: Resources) -> str:
        amounts = {
            "ncpus": wants.cpus,
            "mem": wants.memory and megabytes(wants.memory),
            "ngpus": wants.gpus and wants.gpus.count,
            self.options.gpu_model_resource: wants.gpus and wants.gpus.model,
            self.options.disk_resource: wants.disk and megabytes(wants.disk),
        }
        parts = [f"{name}={amount}" for name, amount in amounts.items() if name and amount]
        return ":".join(filter(None, [*parts, self.options.chunk]))

    def _listing(self, jobs: Sequence[str]) -> Reply:
        if self._keeps_history:
            reply = self._run("qstat", "-x", "-f", "-t", *jobs)
            if "not configured to maintain job history" not in reply.stderr:
                return reply
            self._keeps_history = False  # it was turned off, so that reply has no job at all
        return self._run("qstat", "-f", "-t", *jobs)

    def _elements(self, job: str, listed: Mapping[int | None, Record]) -> dict[int, ElementState]:
        array = listed.get(None, {})
        if "[]" not in job:
            return {0: self._state(array, array)} if array else {}
        return {n: self._state(record, array) for n, record in listed.items() if n is not None}

    def _state(self, element: Record, array: Record) -> ElementState:
        letter = element["job_state"]
        if letter in "XF" or (letter == "M" and element.get("substate") == _FINISHED_ELSEWHERE):
            return self._ended(element.get("Exit_status"))
        if letter not in "QHWTM":
            return ElementState(Phase.RUNNING, letter)
        # A hold, and the scheduler's comment, show only on the array.
        comment = array.get("comment", "")
        if _NEVER_STARTS.search(comment):
            return ElementState(Phase.BLOCKED, f"PBS will never start it: {comment}", Cause.START)
        if array.get("job_state") == "H":
            return ElementState(Phase.PENDING, f"job {array['id']} is held", notable=True)
        return ElementState(Phase.PENDING, comment)
