"""This module has the Slurm backend's operations."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import ClassVar

from msgspec import structs

from swath.backends import grid, ranges, signals
from swath.backends.base import BackendOptions, States
from swath.backends.slurm import caps, listing, options, refusals
from swath.backends.slurm.cluster import Cluster, read_config, read_partitions
from swath.backends.slurm.survey import USERS_DEFAULTS, Survey
from swath.backends.slurm.watch import Watch
from swath.formats.causes import Cause
from swath.formats.manifest import Signals
from swath.model.errors import SchedulerBusy, SchedulerError
from swath.model.jobs import ArrayJob, Caps, Dependency, ElementState, Fate, Limits, Until
from swath.model.resources import Resources
from swath.transport.shell import Command, Reply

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
# scontrol fails with "No error" on an array of which some elements were cancelled.
_ALREADY_ENDED = re.compile(r"already (finished|complet)|Invalid job id|: No error", re.IGNORECASE)
_TROUBLE = re.compile(r"denied|Unable to|timed out", re.IGNORECASE)
_FOR_NOW = re.compile(r"node not available|nodes are busy")  # only a trial is refused for these
_THIS_ELEMENT = '"${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"'
_RANGES_PER_CANCEL = 500
_FRESH_SECONDS = 30.0

_caps_of = lru_cache(256)(caps.caps_of)


class Slurm(grid.GridBackend[BackendOptions]):
    """The Slurm backend submits with `sbatch` and polls `squeue`. It needs no accounting database.

    The id of a job on another cluster is `NUMBER;CLUSTER`, as `sbatch --parsable` prints it.
    """

    index_in_script = "$SLURM_ARRAY_TASK_ID"
    job_in_script = "$SLURM_JOB_ID"
    requeue_guard = '[ "${SLURM_RESTART_COUNT:-0}" = 0 ] || exit 0'
    time_left_in_script = f"squeue -h -o %L -j {_THIS_ELEMENT}"
    requeue_in_script = f"scontrol requeue {_THIS_ELEMENT}"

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
        reply = self._run("scontrol", "--all", "--oneliner", "show", "partition")
        partitions = read_partitions(grid.output_of("scontrol", reply, "denied" in reply.stderr))
        self._queues = {}
        for name, fields in partitions.items():
            times = grid.queue_times(fields.get("DefaultTime", ""), fields.get("MaxTime", ""))
            self._queues[name] = times
            if fields.get("Default") == "YES":
                self._queues[None] = times
        self._survey = Survey(Cluster(read_config(config), partitions), self.transport, self._query)
        self._watch = Watch(self._survey)
        return Limits(
            size,
            int(numbers.get("MaxJobCount", 0)) or None,
            self._queues,
            throttles=True,
            withdraws=True,
            chains=True,
            spans_nodes=True,
            gives_whole_nodes=True,
        )

    def check(self, resources: Resources) -> None:
        asked = self._survey.cluster.options_for(resources)
        if "clusters" in asked:
            self._clusters |= set(asked["clusters"].split(","))
            return  # the limits that we could read are another cluster's
        for queue in asked.get("partition", "").split(",") if self._queues else ():
            self._check_queue(Resources(queue=queue))
        # Where a limit forbids a whole node, the plan asks for as much of one as `caps` allows.
        least = structs.replace(resources, whole_node=False)
        if words := self._survey.read_all().objection(least, is_element=False):
            raise SchedulerError(words)

    def try_out(self, resources: Resources) -> None:
        reply = self._try_out(ArrayJob("trial", "trial", 1, resources, "", {}, ""))
        error = refusals.error_for(reply, self._survey.cluster, resources)
        if reply.exit_code and not (
            isinstance(error, SchedulerBusy) or _FOR_NOW.search(str(error))
        ):
            raise error

    def caps(self, resources: Resources) -> Caps:
        return _caps_of(self._survey.cluster, resources)

    def signals(self, resources: Resources) -> Signals:
        cluster = self._survey.cluster
        is_here = "clusters" not in cluster.options_for(resources)
        kill_wait = grid.number(cluster.config.get("KillWait", "").removesuffix("sec"))
        return signals.of_slurm(
            resources.cluster_options,
            has_grace=cluster.gives_grace(resources),
            kill_wait=kill_wait if is_here else None,
            version=cluster.version,
        )

    def submit(self, job: ArrayJob) -> str:
        if self._survey.cluster.objection(job.resources, is_element=True):
            _refuse_if_hopeless(self._survey.read_all(_FRESH_SECONDS), job.resources)
        reply = self.transport.run(self._submit_command(job))
        ids: list[str] = re.findall(r"^\d+(?:;\S+)?$", reply.stdout, re.MULTILINE)
        if reply.exit_code == 0 and ids:
            self._watch.submitted.add(ids[-1])
            return ids[-1]
        with suppress(SchedulerBusy):  # which would be taken for this submission's result
            if refusals.is_for_queued_jobs(reply) and self._takes_none(job):
                raise SchedulerError(refusals.takes_none(reply, self._survey.cluster))
        raise refusals.error_for(reply, self._survey.cluster, job.resources)

    def find(self, tag: str) -> str | None:
        for cluster in sorted(self._clusters):
            names = self._squeue(cluster, ("ArrayJobID", "Comment", "Name"))
            if match := re.search(rf"^(\d+)\|(.*\.)?{tag}\|", names, re.MULTILINE):
                return f"{match[1]};{cluster}" if cluster else match[1]
        return None

    def states(self, jobs: Sequence[str]) -> States:
        states: States = {job: {} for job in jobs}
        for cluster in {job.partition(";")[2] for job in jobs}:
            rows = list(listing.rows(self._squeue(cluster, listing.COLUMNS)))
            if cluster:
                found = [(row, listing.state_of(row, row.node)) for row in rows]
            else:
                found = list(self._watch.states(rows, jobs))
            for row, state in found:
                elements = states.get(f"{row.number};{cluster}" if cluster else row.number)
                # Plain jobs have no index, and neither has what is left of cancelled pending ones.
                if elements is not None and row.indices != "N/A":
                    listed = ranges.in_answer("squeue", row.indices.partition("%")[0])
                    elements.update(dict.fromkeys(listed, state))
        return states

    def cancel(self, job: str, elements: Sequence[int] | None = None) -> None:
        if elements is None:
            self._watch.submitted.discard(job)  # so that nothing is asked about its end
            self._act_on(job, "scancel")
            return
        for batch in ranges.batches(elements, _RANGES_PER_CANCEL):
            self._act_on(job, "scancel", suffix=f"_[{','.join(batch)}]")

    def look_up(self, job: str) -> tuple[str, Fate]:
        self._check_id(job, r"\d+(_\d+)?", "12345 or 12345_7")
        query = ("squeue", "--all", "--noheader", "--states=all", "--format=%T", f"--jobs={job}")
        reply = self._run(*query)
        fates = listing.fates(
            grid.output_of("squeue", reply, _ALREADY_ENDED.search(reply.complaint))
        )
        if Fate.LIVE not in fates:  # squeue forgets each element minutes after its end
            with suppress(SchedulerBusy, SchedulerError):
                accounts = self._ask("sacct", "-n", "-X", "-P", "-o", "State", "-j", job)
                fates |= listing.fates(accounts) - {Fate.LIVE}
        return job, grid.fate_of(fates)

    def withdraw(self, job: str) -> Sequence[int]:
        # scancel filters a list that it fetched earlier, so without the hold it kills new starters.
        self._act_on(job, "scontrol", "hold")
        number, _, cluster = job.partition(";")
        rows = listing.rows(self._squeue(cluster, listing.COLUMNS))
        live = [r for r in rows if r.number == number and r.indices != "N/A" and not r.has_ended]
        unstarted = (row.indices.partition("%")[0] for row in live if row.waits)
        indices = [index for text in unstarted for index in ranges.in_answer("squeue", text)]
        self._act_on(job, "scancel", "--state=PENDING")
        # The hold marks running elements too, and would keep one that is requeued for good.
        if not all(row.waits for row in live):
            with suppress(SchedulerBusy):  # or the indices would be lost
                self._act_on(job, "scontrol", "release")
        return indices

    def nodes_to_avoid(self, resources: Resources, hosts: Sequence[str]) -> Sequence[str] | None:
        asked = self._survey.cluster.options_for(resources)
        if "clusters" in asked or "/" in asked.get("exclude", ""):  # a file, which takes no more
            return None
        nodes = self._survey.read_nodes(_FRESH_SECONDS)
        if not nodes.hosts:
            return None
        names = nodes.names_of(hosts)
        if not names or asked.keys() & options.CHOSEN_NODES:
            return ()
        unusable = nodes.out_of_service.union(names)
        places = self._survey.cluster.place(resources)
        if not any(each.has_nodes_beside(unusable) for each in places):
            return ()
        # Only Slurm knows all that a reservation or a constraint leaves.
        if asked.keys() & {"reservation", "constraint", "gres", "tmp"}:
            trial = ArrayJob("trial", "trial", 1, resources, "", {}, "", avoid=names)
            if refusals.is_for_nodes(self._try_out(trial)):
                return ()
        return names

    def avoid(self, job: str, resources: Resources, nodes: Sequence[str]) -> None:
        number, _, cluster = job.partition(";")
        change = (f"JobId={number}", f"ExcNodeList={_excluded(resources, nodes)}")
        # Elements that have started refuse the change, and a site may forbid it altogether.
        self._run("scontrol", *_on(cluster), "update", *change)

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
        return structs.replace(state, words=words, cause=cause)

    def _submit_command(self, job: ArrayJob) -> Command:
        if "\\" in job.output_folder:
            raise SchedulerError(
                "Slurm cannot write to a path with a backslash. Choose another --store."
            )
        wants = job.resources
        own = options.read(wants.cluster_options)
        output = job.output_folder.replace("%", "%%") + "/%N.out"
        asked = {
            "parsable": "",
            "job-name": f"{job.name}.{job.tag}" if "comment" in own else job.name,
            "comment": job.tag,
            "array": f"0-{job.size - 1}" + (f"%{job.throttle}" if job.throttle else ""),
            "output": output if job.output_folder else "/dev/null",
            "open-mode": "append",
            "export": "ALL",
        }
        if job.detached:  # for `requeue_in_script`, also where that is not the site's default
            asked["requeue"] = ""
        if job.after:
            asked |= {"dependency": _dependency(job.after), "kill-on-invalid-dep": "yes"}
        asked |= options.for_resources(wants)
        if wants.whole_node and not own.keys() & options.MEMORY:
            asked["mem"] = f"{caps.memory_of_a_whole_node(self._survey.cluster, wants)}M"
        words = ["sbatch", *options.as_words(asked), *wants.cluster_options]
        if job.avoid:
            words.append(f"--exclude={_excluded(wants, job.avoid)}")
        kept = {name: job.environment[name] for name in USERS_DEFAULTS if name in job.environment}
        return Command(words, job.script, kept, _CALLERS_VARIABLES, stop_at=refusals.SLEEPS)

    def _takes_none(self, job: ArrayJob) -> bool:
        """Say whether a limit on queued jobs refuses even one, while the user has no other."""
        if self._clusters != {""}:
            return False
        before = list(listing.rows(self._squeue("", listing.COLUMNS)))
        if not all(row.has_ended for row in before):
            return False
        _refuse_if_hopeless(self._survey.refresh(), job.resources)
        if not refusals.is_for_own_queued_jobs(self._try_out(job)):
            return False
        return set(listing.rows(self._squeue("", listing.COLUMNS))) <= set(before)

    def _try_out(self, job: ArrayJob) -> Reply:
        """Ask whether Slurm would take one such element, without queueing it."""
        defaults = self._survey.cluster.defaults
        kept = {name: defaults[key] for name, key in USERS_DEFAULTS.items() if key in defaults}
        program, *words = self._submit_command(structs.replace(job, size=1, after=())).words
        command = self._query(program, "--test-only", *words, "--wrap=true")
        return self.transport.run(structs.replace(command, set_variables=kept))

    def _squeue(self, cluster: str, columns: Sequence[str]) -> str:
        chosen = ",".join(f"{column}:|" for column in columns)
        words = ("--me", "--all", "--noheader", "--states=all", f"--Format={chosen}")
        return self._ask("squeue", *_on(cluster), *words)

    def _act_on(self, job: str, program: str, *words: str, suffix: str = "") -> None:
        number, _, cluster = job.partition(";")
        reply = self._run(program, *_on(cluster), *words, number + suffix)
        harmless = _ALREADY_ENDED.search(reply.complaint) and not _TROUBLE.search(reply.complaint)
        grid.output_of(program, reply, harmless)


def _refuse_if_hopeless(cluster: Cluster, wants: Resources) -> None:
    if words := cluster.objection(wants, is_element=True):
        raise SchedulerError(words)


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


def _excluded(wants: Resources, nodes: Sequence[str]) -> str:
    own = options.read(wants.cluster_options).get("exclude")
    return ",".join([own, *nodes] if own else nodes)


def _on(cluster: str) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []
