"""This module is the backend for OpenPBS and PBS Pro."""

import re
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from functools import cached_property
from typing import ClassVar

from msgspec import structs

from swath.backends import grid, host_output, ranges
from swath.backends.base import BackendOptions
from swath.backends.pbs import family, site
from swath.backends.pbs.family import PbsFamily, job_records, megabytes, number_of
from swath.backends.pbs.site import Owner, Record
from swath.backends.placement import values_of
from swath.formats.causes import Cause
from swath.model.errors import SchedulerBusy, SchedulerError
from swath.model.jobs import ArrayJob, Caps, Dependency, ElementState, Limits, Machine, Phase, Until
from swath.model.resources import Gpus, Resources
from swath.model.units import MIB
from swath.transport.shell import Reply, Transport

_DEFAULT_ARRAY_SIZE = 10_000
_JOBS_PER_LISTING = 200
_GIVEN_UP = "too many failed attempts"
_NO_NODE_FITS = "Can Never Run"
# Without a host, each node would try for a minute to copy the output to the login node's.
_NOWHERE = "localhost:/dev/null"
_DEFAULT_PROJECT = "_pbs_project_default"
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
    """The PBS backend asks for one chunk for each node of an element. It needs no job history."""

    options_type = PbsOptions
    index_in_script = "${PBS_ARRAY_INDEX:-0}"
    own_variables = f"{PbsFamily.own_variables}|OMP_NUM_THREADS"

    product = "PBS"
    version_pattern = r"^pbs_version = \D*(\d+)"
    causes: ClassVar[Mapping[int, Cause]] = {
        **dict.fromkeys((-26, -27), Cause.MEMORY),
        **dict.fromkeys((-28, -29), Cause.TIME),
        **dict.fromkeys((-1, -2, -10), Cause.START),
        -11: Cause.LOST,
    }
    cores_resource = "ncpus"
    node_failures = frozenset({-4, -14, -20})

    _keeps_history: bool

    def __init__(self, options: PbsOptions, transport: Transport) -> None:
        super().__init__(options, transport)
        self._nodes: list[Record] | None = None  # read only at need, since the list is long

    def limits(self) -> Limits:
        version = int(self._learn_version())
        levels = self._learn_site()
        self._keeps_history = levels[0].get("job_history_enable") == "True"
        self.unsupported = frozenset(() if self.options.disk_resource else {"disk"})
        size = grid.least(level.get("max_array_size") for level in levels)
        jobs = grid.least(site.for_owner(levels[0].get("max_queued", ""), None))
        return Limits(
            size or _DEFAULT_ARRAY_SIZE,
            jobs,
            self._queues,
            throttles=22 <= version < 2000 or version >= 2021,  # PBS Pro counts in years
            chains=True,
            spans_nodes=True,
            gives_whole_nodes=True,
        )

    def check(self, resources: Resources) -> None:
        super().check(resources)  # after which `caps` knows all that it needs
        if resources.gpus and resources.gpus.model and not self.options.gpu_model_resource:
            raise SchedulerError(
                f"gpus = {resources.gpus} names a model, and each PBS site has its own resource "
                "for that. Set gpu_model_resource under [backend.pbs], or give only a number."
            )
        if resources.whole_node:
            self._learn_nodes()
        place = site.own_requests(resources).get("place")
        for word in _placement(resources) if place else ():
            if word.removesuffix("host") not in str(place):
                raise SchedulerError(
                    f"place={place} in cluster_options would replace the place={word} that "
                    f"{'nodes' if word == 'scatter' else 'a whole node'} needs. Add {word} to it."
                )
        if self._select(resources) and any("select=" in w for w in resources.cluster_options):
            raise SchedulerError(
                "the select statement in cluster_options would replace the one for nodes, cpus, "
                "memory, disk and gpus. Move what it adds to chunk under [backend.pbs]."
            )

    def caps(self, resources: Resources) -> Caps:
        if "@" in self._site.queue_of(resources):
            return Caps()
        project = [_DEFAULT_PROJECT, *values_of(resources.cluster_options, "-P")][-1]
        caps = self._site.caps(resources, lambda: Owner(*self._user_and_group, project))
        if not resources.whole_node:
            caps = site.within_a_node(caps, self._nodes or (), resources)
        return structs.replace(caps, node=self._usual_node(resources))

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
        jobs = self._ask("qselect", "-u", self._user_and_group[0]).split()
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
        return structs.replace(state, words=match[1], cause=_LIMITS.get(match[2], state.cause))

    @cached_property
    def _user_and_group(self) -> tuple[str, str]:
        user, _, group = self._ask("sh", "-c", "id -un; id -gn").strip().partition("\n")
        return user, group

    def _delete_some(self, job: str, elements: Set[int]) -> None:
        # Given several parts of one array, the qdel of OpenPBS 23.06 skips some in silence.
        for run in ranges.condense(elements):
            self._delete(job.replace("[]", f"[{run}]"))

    def _options(self, job: ArrayJob) -> list[str]:
        # -f leaves no qsub behind in the background, and -C '' reads no directives in the script.
        words = ["-f", "-C", "", "-j", "oe", "-o", _NOWHERE, "-m", "n"]
        if job.size == 1:  # PBS has no range of one, and no array that is not rerunnable
            words += ["-r", "n"]
        else:
            throttle = f"%{job.throttle}" if job.throttle else ""
            words += ["-r", "y", "-J", f"0-{job.size - 1}{throttle}"]
        if select := self._select(job.resources):
            words += ["-l", f"select={select}"]
        if placement := _placement(job.resources):
            words += ["-l", f"place={':'.join(placement)}"]
        return words

    def _condition(self, dependency: Dependency) -> str:
        # A job that afterok removes takes with it all that wait for it, even for any end.
        return "afterok" if dependency.until is Until.OTHERS_SUCCESS else "afterany"

    def _opening(self, job: ArrayJob) -> str:
        return host_output.on_signal("TERM", _COPY_THE_REASON)

    def _select(self, wants: Resources) -> str:
        chunk = self._chunk(self._all_of_a_node(wants) if wants.whole_node else wants)
        count = str(wants.nodes or 1)
        return ":".join(filter(None, [count, chunk])) if chunk or wants.nodes else ""

    def _all_of_a_node(self, wants: Resources) -> Resources:
        """Ask for all that the usual node has, since cgroups hold a job to what it asked for."""
        caps = self.caps(wants)
        if not (node := caps.node):
            return wants
        memory = min(node.memory, caps.memory or node.memory) // MIB * MIB
        gpus = min(node.gpus, caps.gpus or node.gpus)
        return structs.replace(
            wants,
            cpus=min(node.cpus, caps.cpus or node.cpus),
            memory=memory or None,
            gpus=wants.gpus and Gpus(gpus, wants.gpus.model),
        )

    def _learn_nodes(self) -> list[Record]:
        if self._nodes is None:
            listing = ""
            with suppress(SchedulerBusy, SchedulerError):  # a site may keep it from its users
                listing = self._run("pbsnodes", "-a").stdout
            self._nodes = _node_records(listing)
        return self._nodes

    def _why_waiting(self, array: Record) -> ElementState:
        """Read the scheduler's comment, which shows only on the array, as does a hold."""
        comment = array.get("comment", "").strip()
        if _GIVEN_UP in comment:
            return ElementState(Phase.BLOCKED, f"PBS will never start it: {comment}", Cause.START)
        if array.get("job_state") == "H":
            return family.held(array)
        # PBS says Can Never Run only if all its nodes together are too small.
        select = array.get("Resource_List.select", "")
        is_short = "Insufficient amount of resource" in comment and _NO_NODE_FITS not in comment
        if is_short and select and site.fits_no_node(self._learn_nodes(), select):
            comment = f"no node is large enough for select={select}"
        elif _NO_NODE_FITS not in comment:
            return ElementState(Phase.PENDING, comment)
        words = f"{comment}. Unless the site adds nodes on demand, ask for less"
        return ElementState(Phase.PENDING, words, notable=True)

    def _usual_node(self, wants: Resources) -> Machine | None:
        name = self._site.queue_of(wants)
        defaults = self._site.server | self._site.queues.get(name, {})
        choice = {k.partition(".")[2]: v for k, v in defaults.items() if "default_chunk." in k}
        choice |= dict(re.findall(r"([^:=]+)=([^:]*)", self._chunk(wants)))
        return site.usual_node(self._nodes or (), wants, choice | {"queue": name})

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
        waiting = self._why_waiting(array)
        if "[]" not in job:
            return {0: self._state(array, waiting)} if array else {}
        return {n: self._state(record, waiting) for n, record in listed.items() if n is not None}

    def _state(self, element: Record, waiting: ElementState) -> ElementState:
        letter = element["job_state"]
        if letter in "XF" or (letter == "M" and element.get("substate") == _FINISHED_ELSEWHERE):
            return self._ended(element)
        return waiting if letter in "QHWTM" else family.running(element)


def _placement(wants: Resources) -> list[str]:
    return ["scatter"] * bool(wants.nodes) + ["exclhost"] * wants.whole_node


def _node_records(listing: str) -> list[Record]:
    """Parse `pbsnodes -a`, which has a name and then indented attributes for each host."""
    bodies = (body for _, body in grid.sections(listing, r"(\S+)$"))
    return [dict(re.findall(r"^ +(\S+) = (.*)", body, re.MULTILINE)) for body in bodies]
