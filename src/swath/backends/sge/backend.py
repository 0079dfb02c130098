"""This module builds Grid Engine's commands and parses its replies."""

import re
import shlex
import time
from collections.abc import Sequence
from contextlib import suppress

from msgspec import structs

from swath.backends import grid, host_output, ranges, signals
from swath.backends.base import States
from swath.backends.placement import is_among
from swath.backends.sge import listing, queues, vocabulary
from swath.backends.sge.vocabulary import GridEngineOptions, Vocabulary
from swath.formats.manifest import Signals
from swath.model.errors import SchedulerBusy, SchedulerError
from swath.model.jobs import ArrayJob, Caps, ElementState, Fate, Limits, Phase, Until
from swath.model.resources import Resources
from swath.transport.shell import Command, Transport

# These also overrule a site's and a user's defaults in sge_request.
_ALWAYS = (
    *("-S", "/bin/bash"),  # the #! line is ignored
    *("-C", ""),  # no line of the script is a directive
    *("-b", "n", "-r", "n", "-m", "n", "-j", "y", "-wd", "/"),
    *("-w", "w"),  # `-w e` refuses good requests for what is measured, such as mem_free
    "-notify",  # a warning before SIGKILL, so that the runner can end its tasks
)
_SUBMITTED = re.compile(r"^(?:Your job-array )?(\d+)\.\d+-\d+:\d+\b", re.MULTILINE)
_NOT_NOW = re.compile(r"jobs are allowed per|unable to (contact|send message to) qmaster", re.I)
_UNCLEAR = re.compile(r"failed receiving|commlib|timeout|timed out", re.IGNORECASE)
_TRY_AGAIN = 25  # the exit status of qsub
_NOTHING_THERE = re.compile(r"does not exist|already in deletion|^no .* defined", re.MULTILINE)
_TROUBLE = re.compile(r"^error|commlib|privileges", re.MULTILINE | re.IGNORECASE)
_RANGES_PER_CANCEL = 500
_NO_LIMIT = 2**31 - 1
_LONGEST_ACCOUNTING_DELAY = 30.0


class GridEngine(grid.GridBackend[GridEngineOptions]):
    """The Grid Engine backend submits with `qsub`, polls `qstat`, and asks `qacct` about deaths.

    Grid Engine calls an element a task, and counts from 1.
    """

    product = "Grid Engine"
    options_type = GridEngineOptions
    index_in_script = "$((SGE_TASK_ID - 1))"
    job_in_script = "$JOB_ID.$SGE_TASK_ID"
    requeue_guard = '[ "${RESTARTED:-0}" = 0 ] || exit 0'
    # With -V, anyone could read the caller's variables in `qstat -j`.
    own_variables = (
        r"SGE_(?!QMASTER_PORT|EXECD_PORT)\w+|JOB_(ID|NAME|SCRIPT)|N(SLOTS|HOSTS|QUEUES)|QUEUE|PE"
        r"|PE_HOSTFILE|REQNAME|REQUEST|RESTARTED|ENVIRONMENT|ARC|TMP|TMPDIR|CUDA_VISIBLE_DEVICES"
    )

    def __init__(self, options: GridEngineOptions, transport: Transport) -> None:
        super().__init__(options, transport)
        self.unsupported = frozenset(() if options.disk_resource else {"disk"})
        self._vocabulary = Vocabulary(options, lambda *words: self._ask("qconf", *words))
        self._checked: frozenset[Resources] = frozenset()  # what single tasks ask for
        self._doubted: set[str] = set()  # jobs that qsub warned of, until an element starts
        self._accounting_delay: float | None = None
        self._records: dict[str, dict[str, dict[str, str]]] = {}  # by job, then by task
        self._listed_at = 0.0
        self._queue_limits: dict[str, queues.Queue] = {}

    def limits(self) -> Limits:
        configuration = vocabulary.fields(self._ask("qconf", "-sconf"))
        if grid.number(configuration.get("max_aj_tasks")) is None:
            raise SchedulerError("`qconf -sconf` gave no max_aj_tasks, so this is no Grid Engine.")
        self._rows()  # another scheduler's qstat and qsub may come first on the PATH
        self._queue_limits = queues.read(self._ask("qconf", "-sq", "*"))
        self._queues = queues.times(self._queue_limits)
        self._accounting_delay = vocabulary.accounting_delay(configuration)
        size = grid.least([configuration["max_aj_tasks"]]) or _NO_LIMIT
        return Limits(
            size,
            queues=self._queues,
            throttles=True,
            withdraws=True,
            chains=True,
            spans_nodes=True,  # for these two, `check` says if the site lacks the means
            gives_whole_nodes=True,
        )

    def check(self, resources: Resources) -> None:
        self._vocabulary.request(resources)
        self._checked |= {resources}  # a new set, since `submit` may be reading it
        named = queues.named_by(resources)
        if len(named) < 2 and not re.search(r"[@*?\[|&!]", "".join(named)):
            self._check_queue(structs.replace(resources, queue="".join(named) or None))

    def caps(self, resources: Resources) -> Caps:
        return queues.caps(self._queue_limits, resources)

    def signals(self, resources: Resources) -> Signals:
        return signals.of_grid_engine(resources.cluster_options)

    def submit(self, job: ArrayJob) -> str:
        reply = self.transport.run(self._submit_command(job))
        if ids := _SUBMITTED.findall(reply.stdout):
            if "no suitable queues" in reply.stdout + reply.stderr:
                self._doubt(ids[-1], job)
            return str(ids[-1])
        busy = reply.exit_code == _TRY_AGAIN or _NOT_NOW.search(reply.stderr)
        reason = reply.complaint.removesuffix("Exiting.").strip()
        hint = f"\n{grid.ONLY_LOWER}" if "positive submission priority" in reason else ""
        raise self._refusal(reply, busy, _UNCLEAR.search(reply.stderr), reason + hint)

    def find(self, tag: str) -> str | None:
        return next((row.job for row in self._rows() if row.name.endswith(f".{tag}")), None)

    def states(self, jobs: Sequence[str]) -> States:
        states: States = {job: {} for job in jobs}
        rows = [row for row in self._rows() if row.job in states and row.tasks]
        self._listed_at, self._records = time.monotonic(), {}
        self._doubted -= {row.job for row in rows if "q" not in row.state}
        errors = self._errors({row.job for row in rows if "E" in row.state})
        for row in rows:
            state = listing.state_of(row, is_doubted=row.job in self._doubted)
            for task in ranges.in_answer("qstat", row.tasks):
                reason = errors.get((row.job, task)) if state.phase is Phase.BLOCKED else None
                words = f"{state.words}: {reason}"
                states[row.job][task - 1] = structs.replace(state, words=words) if reason else state
        return states

    def cancel(self, job: str, elements: Sequence[int] | None = None) -> None:
        if elements is None:
            self._ask("qdel", job)
            return
        for batch in ranges.batches((index + 1 for index in elements), _RANGES_PER_CANCEL):
            self._ask("qdel", *(f"{job}.{tasks}" for tasks in batch))

    def look_up(self, job: str) -> tuple[str, Fate]:
        self._check_id(job, r"\d+", "12345")
        reply = self._run("qstat", "-j", job)
        if not reply.exit_code:
            return job, Fate.LIVE
        if "do not exist" not in reply.stderr + reply.stdout:
            raise grid.failed("qstat", reply.complaint)
        if self._accounting_delay:  # or the last records would be missing
            time.sleep(min(self._accounting_delay, _LONGEST_ACCOUNTING_DELAY) + 1)
        codes = (
            {record.get(name, "").partition(" ")[0] for name in ("failed", "exit_status")}
            for record in self._accounts(job).values()
        )
        return job, grid.fate_of(Fate.SUCCEEDED if c == {"0"} else Fate.FAILED for c in codes)

    def withdraw(self, job: str) -> Sequence[int]:
        # All that waits goes, since `-tc` overshoots when the pending range has holes.
        self._ask("qhold", job)
        elements = self.states([job])[job]
        pending = [index for index, state in elements.items() if state.phase is Phase.PENDING]
        self.cancel(job, pending)
        return pending

    def nodes_to_avoid(self, resources: Resources, hosts: Sequence[str]) -> Sequence[str] | None:
        named = [n for n in vocabulary.names(self._ask("qconf", "-sel")) if is_among(n, hosts)]
        if not (named and self._could_run(resources, ())):  # as it never could with mem_free
            return None
        silent = re.findall(r"^\S+@(\S+)$", self._run("qselect", "-qs", "u").stdout, re.MULTILINE)
        return named if self._could_run(resources, sorted({*named, *silent})) else ()

    def avoid(self, job: str, resources: Resources, nodes: Sequence[str]) -> None:
        # `qalter -l` replaces the whole list, to which the site may have added.
        details = self._run("qstat", "-j", job).stdout
        if "job_number:" not in details:
            return
        asked = "".join(re.findall(r"^hard[ _]resource_list: +(\S+)", details, re.MULTILINE))
        requests = vocabulary.requests_in(asked)
        requests["hostname"] = vocabulary.elsewhere(resources, nodes)
        self._run("qalter", "-l", ",".join(map("=".join, requests.items())), job)

    def explain(self, state: ElementState, job_in_script: str, output: str) -> ElementState:
        # An ended element leaves the listing at once, and only accounting says why.
        job, _, task = job_in_script.partition(".")
        if state.phase is Phase.BLOCKED or self._accounting_delay is None:
            return state
        due = self._listed_at + min(self._accounting_delay, _LONGEST_ACCOUNTING_DELAY)
        records = self._records  # `states` may replace it meanwhile
        if job not in records:
            records[job] = self._accounts(job)
        if task not in records[job] and (wait := due - time.monotonic()) > 0:
            time.sleep(wait + 1)
            records[job] = self._accounts(job)
        record = records[job].get(task)
        return listing.ended(record, self._queues) if record else state

    def _submit_command(self, job: ArrayJob) -> Command:
        script, output = job.script, f":{job.output_folder}/$HOSTNAME.out"
        if not job.output_folder:
            output = "/dev/null"
        elif re.search(r"[,$\n]", job.output_folder):  # -o has no way to quote these
            script, output = host_output.redirected(job), "/dev/null"
        for other in (each.job for each in job.after if each.until is Until.OTHERS_SUCCESS):
            script = script.replace("\n", f"\n{self._unless_succeeded(other)}\n", 1)
        options = {
            "-N": grid.tagged_name(job),
            "-t": f"1-{job.size}",
            "-tc": job.throttle,
            "-hold_jid": ",".join(d.job for d in job.after if d.until is not Until.PARTNER),
            "-hold_jid_ad": ",".join(d.job for d in job.after if d.until is Until.PARTNER),
        }
        words = ["qsub", *grid.option_words(options), *_ALWAYS, "-o", output]
        return Command([*words, *self._request(job.resources, job.avoid)], script)

    def _request(self, wants: Resources, avoid: Sequence[str]) -> list[str]:
        words = [*self._vocabulary.request(wants), *wants.cluster_options]
        if avoid:  # last, since it takes the place of the user's own choice of hosts
            words += ["-hard", "-l", f"hostname={vocabulary.elsewhere(wants, avoid)}"]
        return words

    def _could_run(self, wants: Resources, avoid: Sequence[str]) -> bool:
        """Ask, without submitting, whether an empty cluster with all hosts up could run a job."""
        words = ["qsub", *_ALWAYS, *self._request(wants, avoid), "-w", "v"]
        reply = self.transport.run(Command(words, "true\n"))
        return "verification: found" in reply.stdout + reply.stderr

    def _doubt(self, own: str, job: ArrayJob) -> None:
        """Note that no queue may suit a job. Refuse it if one would suit its tasks one by one.

        Quotas and access lists set limits that `caps` does not know.
        """
        self._doubted.add(own)
        tasks = [wants for wants in self._checked if _sizeless(wants) == _sizeless(job.resources)]
        if not tasks or job.resources in tasks:
            return
        with suppress(SchedulerBusy):  # the job is queued, so that must not pass for a refusal
            if all(self._could_run(wants, job.avoid) for wants in tasks):
                self.cancel(own)
                asked = shlex.join(self._vocabulary.request(job.resources))
                raise SchedulerError(
                    f"Grid Engine has no queue for several tasks together ({asked}), though it has "
                    "for one. Lower group or pack, or set max_time."
                )

    def _unless_succeeded(self, job: str) -> str:
        """Return bash that ends an element unless another job has succeeded.

        A hold ends however its job did, and only accounting tells.
        """
        if self._accounting_delay is None:
            raise SchedulerError(
                f"this Grid Engine keeps no accounts, so nothing can tell whether job {job} "
                f"succeeded. To wait only for its end, give --cluster-options '-hold_jid {job}'."
            )
        qacct = f'PATH="$PATH:$SGE_BINARY_PATH" qacct -j {job}'
        return (
            f"swath_accounts=$({qacct} 2>/dev/null || {{ sleep {self._accounting_delay + 1:g}; "
            f"{qacct}; }}) && ! grep -Eq '^(failed|exit_status) +[1-9]' <<<\"$swath_accounts\" || "
            f'{{ echo "swath: the accounts do not say that job {job} succeeded" >&2; exit 1; }}'
        )

    def _rows(self) -> list[listing.Row]:
        # `-f` shows which hosts are silent, and `-ne` leaves out those that run nothing. The rest
        # widens any filter in sge_qstat. `-g d` would make the answer 1,000 times larger.
        return listing.rows(self._ask("qstat", "-xml", "-f", "-ne", "-u", "$user", "-s", "a"))

    def _errors(self, jobs: set[str]) -> dict[tuple[str, int], str]:
        """Return why elements are in an error state, without the time and process that differ."""
        text = self._run("qstat", "-j", ",".join(sorted(jobs))).stdout if jobs else ""
        return {
            (job, int(task)): re.sub(r"^.*?\[\d+:\d+\]: (error: )?", "", reason)
            for job, body in grid.sections(text, r"job_number: +(\S+)")
            for task, reason in re.findall(r"^error reason +(\d+): +(.*)", body, re.MULTILINE)
        }

    def _accounts(self, job: str) -> dict[str, dict[str, str]]:
        """Return the last accounting record of each element. Not every host can read them."""
        text = ""
        with suppress(SchedulerBusy, SchedulerError):
            text = self._run("qacct", "-j", job).stdout
        records = map(vocabulary.fields, re.split(r"^=+$", text, flags=re.MULTILINE))
        return {record["taskid"]: record for record in records if "taskid" in record}

    def _ask(self, *words: str) -> str:
        """Return a command's output. A failure for an empty list or an ended job is no error."""
        reply = self._run(*words)
        text = f"{reply.stdout}\n{reply.stderr}"
        harmless = _NOTHING_THERE.search(text) and not _TROUBLE.search(text)
        return grid.output_of(words[0], reply, harmless)


def _sizeless(wants: Resources) -> Resources:
    """Return a request without the amounts that grow when tasks share an element."""
    return structs.replace(wants, cpus=None, memory=None, time=None, disk=None, gpus=None)
