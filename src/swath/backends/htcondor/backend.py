"""This module builds HTCondor's commands and parses its replies."""

import re
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from typing import TypeVar

from msgspec import structs

from swath.backends import grid, ranges, signals
from swath.backends.base import BackendOptions, States
from swath.backends.htcondor import ads, description, supervisor
from swath.backends.htcondor.ads import AdT, ClusterAd, NamedSlotAd, ProcAd, SlotAd, Status
from swath.backends.htcondor.description import TAG
from swath.backends.placement import to_avoid
from swath.formats.causes import Cause
from swath.formats.manifest import Signals
from swath.model.errors import SchedulerBusy, SchedulerError, SchedulerUnclear
from swath.model.jobs import ArrayJob, Caps, ElementState, Fate, Limits, Phase
from swath.model.resources import Resources
from swath.model.units import MIB
from swath.transport.shell import Command, Reply, Transport

_SUBMIT = ["condor_submit", "-terse", "-"]
_JOB_LIMITS = ("MAX_JOBS_PER_SUBMISSION", "MAX_JOBS_PER_OWNER", "MAX_JOBS_SUBMITTED")
_PENDING = ElementState(Phase.PENDING)
_PASSING = re.compile(
    r"would exceed MAX_JOBS_|Can't find address|Failed to connect to (local )?queue manager"
)
_NOT_ALLOWED = re.compile(r"AUTHENTICATE:|PERMISSION DENIED")
_UNCLEAR = re.compile(r"Failed to commit job submission into the queue\.\s*\Z|CEDAR|timed out")
_ALREADY_ENDED = re.compile(r"Couldn't find/(remove|hold) all jobs|no jobs in the queue")
_THE_FACTORY = "ProcId is undefined"  # a constraint is also tried on the cluster itself
_RANGES_PER_CANCEL = 200
_RECENT_HISTORY = ("-scanlimit", "20000")
_WHOLE_SLOTS = "DynamicSlot =!= true"

SlotT = TypeVar("SlotT", bound=SlotAd)


class HTCondorOptions(BackendOptions, frozen=True, kw_only=True):
    """These are the settings under [backend.htcondor]."""

    transfer: bool = False  # the nodes do not see the store


class HTCondor(grid.GridBackend[HTCondorOptions]):
    """The HTCondor backend submits an array as one cluster, whose procs are the elements.

    A large cluster is a factory, whose procs are listed only once the schedd has made them.
    """

    product = "HTCondor"
    options_type = HTCondorOptions
    index_in_script = "$2"
    job_in_script = "$1.$2"
    script_as_file = True
    script_preamble = (
        'if [ "$3" = shared ]; then\n'
        '  exec >>"$HOSTNAME.out" 2>&1 # HTCondor itself would empty the file for each element\n'
        "fi"
    )
    requeue_guard = (
        """[ "$3" != shared ] || ! grep -qs '^NumJobStarts = [1-9]' "$_CONDOR_JOB_AD" || exit 0"""
    )
    own_variables = (
        r"_CONDOR_\w+|_CHIRP_\w+|BATCH_SYSTEM|TMPDIR|TE?MP|(CUDA|NVIDIA)_VISIBLE_DEVICES"
        r"|GPU_DEVICE_ORDINAL|(OMP|MKL|OPENBLAS|NUMEXPR|JULIA|TF)_NUM_THREADS|OMP_THREAD_LIMIT"
        r"|ROOT_MAX_THREADS|TF_LOOP_PARALLEL_ITERATIONS|GOMAXPROCS|CUBACORES|PYTHON_CPU_COUNT"
    )
    unsupported = frozenset({"queue"})

    def __init__(self, options: HTCondorOptions, transport: Transport) -> None:
        super().__init__(options, transport)
        self._domain = ""  # nodes that share our filesystems have the same
        self._checked_lines: set[tuple[str, ...]] = set()
        self._requests: dict[str, Resources] = {}  # of the clusters that were submitted from here
        self._has_factories = False
        self._whole: set[str] = set()  # clusters with no procs still to be made
        self._supervised: set[str] = set()  # clusters that may have a supervisor
        self._removals = cache(self._removal_reasons)  # as of the last poll

    def limits(self) -> Limits:
        self._ask("condor_submit", "-help")  # the program whose absence people will understand
        names = (*_JOB_LIMITS, "SCHEDD_ALLOW_LATE_MATERIALIZE", "FILESYSTEM_DOMAIN")
        answer = self._ask("condor_config_val", "-schedd", *names).splitlines()[-len(names) :]
        if len(answer) < len(names):
            raise SchedulerError(f"cannot read the answer of condor_config_val: {answer!r}")
        *counts, late, self._domain = answer
        self._has_factories = late.lower() == "true"
        # A value may be an expression. Then the schedd's refusals must teach the limit.
        size, *totals = (grid.least([text]) or 20_000 for text in counts)
        return Limits(
            array_size=min(size, *totals),
            jobs=min(totals),
            throttles=self._has_factories,
            withdraws=True,
            chains=True,
            transfers=self.options.transfer,
        )

    def check(self, resources: Resources) -> None:
        lines = resources.cluster_options
        if lines and lines not in self._checked_lines:
            self._check_spelling(resources)
            self._checked_lines.add(lines)
        if self._slots and not self._in_reach(self._slots, resources):
            raise SchedulerError(
                "no node of this HTCondor pool shares a filesystem with this machine (none has the "
                f"FileSystemDomain {self._domain}), so jobs would wait for ever. "
                "Set transfer = true under [backend.htcondor]."
            )

    def caps(self, resources: Resources) -> Caps | None:
        # A request that no node meets has no caps, since a pool may grow or pass jobs on.
        slots = [s for s in self._in_reach(self._slots, resources) if not s.lacks(resources)]
        if not slots:
            return None
        largest = max(slots, key=lambda slot: (slot.total_slot_cpus, slot.total_slot_memory))
        return Caps(
            cpus=int(largest.total_slot_cpus),
            memory=int(largest.total_slot_memory) * MIB,
            gpus=int(largest.total_slot_gpus) or None,
            set_by=dict.fromkeys(("cpus", "memory", "gpus"), "the largest slot in the pool"),
        )

    def signals(self, resources: Resources) -> Signals:
        return signals.of_htcondor(resources.cluster_options)

    def describe(self, job: ArrayJob) -> str:
        command = self._submit_command(job)
        return f"{command} <<'END'\n{command.stdin}END"

    def submit(self, job: ArrayJob) -> str:
        reply = self.transport.run(self._submit_command(job))
        queued = re.search(r"^(\d+)\.\d+ - \d+\.\d+$", reply.stdout, re.MULTILINE)
        if reply.exit_code or not queued:
            refusal = self._why_refused(reply, was_let_in=bool(self._requests))
            if not (isinstance(refusal, SchedulerUnclear) and supervisor.is_needed(job)):
                raise refusal
            self._act_where("condor_rm", f'{TAG} == "{job.tag}"')  # nothing would release it
            raise SchedulerBusy(str(refusal))
        self._requests[queued[1]] = job.resources
        if supervisor.is_needed(job):
            self._supervise(job, queued[1])
        return queued[1]

    def find(self, tag: str) -> str | None:
        tagged = ("-constraint", f'{TAG} == "{tag}"', "-limit", "1")
        for view in (["-factory"], []):
            if found := self._list(ClusterAd, "condor_q", *view, *tagged):
                return str(found[0].cluster_id)
        return None

    def states(self, jobs: Sequence[str]) -> States:
        procs = self._list(ProcAd, "condor_q", *_among(jobs))
        factories: list[ClusterAd] = []
        # A factory may have no procs just now. Then only its own listing tells of those to come.
        if unlisted := set(jobs) - self._whole - {str(proc.cluster_id) for proc in procs}:
            factories = self._factories(sorted(unlisted))
            if factories:  # they may have made some meanwhile
                procs = self._list(ProcAd, "condor_q", *_among(jobs))
        states: States = {job: {} for job in jobs}
        # The first word on each cluster, since a later one may count procs that were not listed.
        for cluster in {ad.cluster_id: ad for ad in reversed([*factories, *procs])}.values():
            state = ads.state_to_come(cluster)
            states[str(cluster.cluster_id)] = dict.fromkeys(cluster.to_come(), state)
        self._whole = {job for job in jobs if not states[job]}
        for proc in procs:
            states[str(proc.cluster_id)][proc.proc_id] = self._state(proc)
            if proc.hold_reason_code == ads.Hold.ON_SUBMIT:
                self._supervised.add(str(proc.cluster_id))
        for job, elements in states.items():
            if elements and all(state == _PENDING for state in elements.values()):
                states[job] = dict.fromkeys(elements, self._why_idle(job))
        # Renewed only now, or `explain` could fill it with what predates this listing.
        self._removals = cache(self._removal_reasons)
        return states

    def cancel(self, job: str, elements: Sequence[int] | None = None) -> None:
        if elements is None:
            self._act("condor_rm", job, "true")
            if job in self._supervised:
                self._act_where("condor_rm", f"{supervisor.SUPERVISES} =?= {job}")
            return
        broken = f"{_THE_FACTORY} && JobMaterializePaused =?= {ads.BROKEN_FACTORY}"
        for runs in ranges.batches(elements, _RANGES_PER_CANCEL):
            bounds = (run.split("-") for run in runs)
            tests = (f"ProcId >= {each[0]} && ProcId <= {each[-1]}" for each in bounds)
            self._act("condor_rm", job, " || ".join([broken, *tests]))

    def look_up(self, job: str) -> tuple[str, Fate]:
        self._check_id(job, r"\d+(\.\d+)?", "12345 or 12345.7")
        which = ("-constraint", supervisor.constraint(job))
        if any(self._list(ClusterAd, "condor_q", *view, *which) for view in (["-factory"], [])):
            return job, Fate.LIVE
        procs = self._list(ProcAd, "condor_history", *which, *_RECENT_HISTORY)
        well = (proc.job_status == Status.COMPLETED and proc.exit_code == 0 for proc in procs)
        return job, grid.fate_of(Fate.SUCCEEDED if each else Fate.FAILED for each in well)

    def withdraw(self, job: str) -> Sequence[int]:
        to_come: list[int] = []
        if job not in self._whole:
            # Paused first, since a factory that is removed cannot say how far it had come.
            self._act("condor_hold", job, _THE_FACTORY, "-reason", ads.WITHDRAWN)
            to_come = [proc for factory in self._factories([job]) for proc in factory.to_come()]
        # The schedd tests and removes in one step, so no proc can start in between.
        never_started = f"JobStatus == {Status.IDLE} && (NumShadowStarts ?: 0) == 0"
        results = self._act("condor_rm", job, f"{_THE_FACTORY} || {never_started}")
        removed = re.findall(rf"^job_{job}_(\d+) = 1$", results, re.MULTILINE)
        return sorted({*map(int, removed), *to_come})

    def nodes_to_avoid(self, resources: Resources, hosts: Sequence[str]) -> Sequence[str] | None:
        demands = [_WHOLE_SLOTS, *description.demands_on_a_node(resources)]
        which = ("-constraint", " && ".join(f"({demand})" for demand in demands))
        slots = self._in_reach(self._try_list(NamedSlotAd, "condor_status", *which), resources)
        return to_avoid(hosts, (slot.machine for slot in slots if not slot.lacks(resources)))

    def avoid(self, job: str, resources: Resources, nodes: Sequence[str]) -> None:
        # By its id, the edit reaches the cluster's own ad, and so the procs that are yet to come.
        reply = self._run("condor_qedit", job, description.AVOID, description.machine_list(nodes))
        grid.output_of("condor_qedit", reply, not _PASSING.search(reply.stderr))

    def explain(self, state: ElementState, job_in_script: str, output: str) -> ElementState:
        if state.phase is Phase.BLOCKED:
            return state
        job, _, proc = job_in_script.partition(".")
        reason = self._removals(job).get(int(proc))
        if not reason:
            return state
        return structs.replace(state, words=f"removed: {reason}", cause=ads.cause_in(reason))

    def _supervise(self, job: ArrayJob, cluster: str) -> None:
        write = ["sh", "-c", 'umask 077; cat > "$0"', supervisor.script_path(job)]
        try:
            reply = self.transport.run(Command(write, supervisor.script(job, cluster)))
            if reply.exit_code:
                raise SchedulerError(f"cannot write a supervisor's script: {reply.complaint}")
            reply = self.transport.run(Command(_SUBMIT, description.of_supervisor(job, cluster)))
            if reply.exit_code:
                raise self._why_refused(reply, was_let_in=True)
        except (SchedulerBusy, SchedulerError) as error:
            self.cancel(cluster)
            if isinstance(error, SchedulerUnclear):
                raise SchedulerBusy(str(error)) from None
            raise

    def _why_refused(self, reply: Reply, *, was_let_in: bool) -> Exception:
        # A schedd that is restarting fails to authenticate anybody, and a ticket can be renewed.
        said = reply.stderr
        busy = _PASSING.search(said) and (was_let_in or not _NOT_ALLOWED.search(said))
        hint = "\nIt takes no jobs from root." * ("Cannot allocate a cluster id" in said)
        return self._refusal(reply, busy, _UNCLEAR.search(said), reply.complaint + hint)

    def _submit_command(self, job: ArrayJob) -> Command:
        return Command(_SUBMIT, description.of_array(job, factories=self._has_factories))

    def _factories(self, jobs: Sequence[str]) -> list[ClusterAd]:
        return self._list(ClusterAd, "condor_q", "-factory", *_among(jobs))

    def _state(self, proc: ProcAd) -> ElementState:
        # With transfer an evicted element has left nothing, so it may as well start again.
        restarts = self.options.transfer or proc.swath_detached
        is_silent = proc.job_disconnected_date is not None
        if proc.job_status == Status.IDLE and proc.num_job_starts and not restarts:
            words = "HTCondor lost its node" if is_silent else "HTCondor evicted it"
            state = ElementState(Phase.BLOCKED, words, Cause.LOST, host_failed=is_silent)
        elif proc.job_status == Status.RUNNING and is_silent and not restarts:
            state = ElementState(Phase.UNREACHABLE, f"{proc.host} does not answer HTCondor")
        else:
            state = ads.state_of(proc)
        return state if state.phase is Phase.PENDING else structs.replace(state, host=proc.host)

    def _in_reach(self, slots: Iterable[SlotT], wants: Resources) -> list[SlotT]:
        """Return the slots that the job's files can reach."""
        own_rules = re.search(r"(?i)FileSystemDomain|should_transfer", str(wants.cluster_options))
        if self.options.transfer or own_rules:
            return list(slots)
        return [slot for slot in slots if slot.file_system_domain.lower() == self._domain.lower()]

    def _why_idle(self, job: str) -> ElementState:
        """Return the state of a job that waits, with any request that no node can meet.

        Such a request is not refused, since a pool may grow or pass jobs to another.
        """
        wants = self._requests.get(job, Resources())
        shortages = [slot.lacks(wants) for slot in self._slots]
        if not shortages or not all(shortages):
            return _PENDING
        lacking = ", ".join(dict.fromkeys(words for each in shortages for words in each))
        words = f"ask for less or wait for more nodes, since no node in the pool has {lacking}"
        return ElementState(Phase.PENDING, words, notable=True)

    @cached_property
    def _slots(self) -> set[SlotAd]:
        """Return the kinds of node, or none if the collector, which jobs do not need, is silent."""
        return set(self._try_list(SlotAd, "condor_status", "-constraint", _WHOLE_SLOTS))

    def _removal_reasons(self, job: str) -> dict[int, str]:
        removed = ("-constraint", f"ClusterId == {job} && RemoveReason =!= undefined")
        procs = self._try_list(ProcAd, "condor_history", *removed, *_RECENT_HISTORY)
        return {proc.proc_id: ads.why_removed(proc) for proc in procs}

    def _check_spelling(self, wants: Resources) -> None:
        """Refuse a line of `cluster_options` that HTCondor would only warn of as unknown."""
        dry_run = ["condor_submit", "-dry-run", "/dev/null", "-"]
        text = description.of_requests(wants, transfers=self.options.transfer)
        reply = self.transport.run(Command(dry_run, text))
        if unused := re.search(r"the line '(.*)' was unused", reply.stderr):
            raise SchedulerError(
                f"cluster_options: HTCondor has no use for {unused[1]!r}. Is it misspelt?"
            )

    def _list(self, kind: type[AdT], *words: str) -> list[AdT]:
        attributes = ",".join(kind.__struct_encode_fields__)
        return ads.read(self._ask(*words, "-json", "-attributes", attributes), kind)

    def _try_list(self, kind: type[AdT], *words: str) -> list[AdT]:
        try:
            return self._list(kind, *words)
        except (SchedulerBusy, SchedulerError):
            return []

    def _ask(self, *words: str) -> str:
        reply = self._run(*words)
        if reply.exit_code:
            complaint = reply.complaint.partition("Extra Info:")[0].strip()  # for administrators
            raise grid.failed(words[0], complaint)
        return reply.stdout

    def _act(self, program: str, job: str, constraint: str, *options: str) -> str:
        """Run a program on the procs that meet a constraint, and return a line for each."""
        return self._act_where(program, f"ClusterId == {job} && ({constraint})", *options)

    def _act_where(self, program: str, within: str, *options: str) -> str:
        reply = self.transport.run(Command([program, "-long", *options, "-constraint", within]))
        return grid.output_of(program, reply, _ALREADY_ENDED.search(reply.stderr + reply.stdout))


def _among(jobs: Sequence[str]) -> tuple[str, str]:
    return "-constraint", f"member(ClusterId, {{{','.join(jobs)}}})"
