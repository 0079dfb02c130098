"""This module builds Grid Engine's commands and parses its replies."""

import math
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple
from xml.etree import ElementTree

from msgspec import structs

from swath.backends import grid, host_output, ranges
from swath.backends.base import States
from swath.backends.sge import vocabulary
from swath.backends.sge.vocabulary import GridEngineOptions, Vocabulary
from swath.formats.causes import Cause
from swath.model.errors import SchedulerBusy, SchedulerError, SchedulerUnclear
from swath.model.jobs import ArrayJob, ElementState, Fate, Limits, Phase, QueueTimes, Until
from swath.model.resources import Resources
from swath.model.units import format_time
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
_ENFORCED_LIMIT = "37"
_RANGES_PER_CANCEL = 500
_NO_LIMIT = 2**31 - 1
_LONGEST_ACCOUNTING_DELAY = 30.0


class _Row(NamedTuple):
    """A row of `qstat -xml` stands for some elements of one job that are in the same state."""

    job: str
    name: str
    state: str
    tasks: str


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
        self._doubted: set[str] = set()  # jobs that qsub warned of, until an element starts
        self._accounting_delay: float | None = None
        self._records: dict[str, dict[str, dict[str, str]]] = {}  # by job, then by task
        self._listed_at = 0.0

    def limits(self) -> Limits:
        configuration = vocabulary.fields(self._ask("qconf", "-sconf"))
        if grid.number(configuration.get("max_aj_tasks")) is None:
            raise SchedulerError("`qconf -sconf` gave no max_aj_tasks, so this is no Grid Engine.")
        self._rows()  # another scheduler's qstat and qsub may come first on the PATH
        self._queues = vocabulary.queue_times(self._ask("qconf", "-sq", "*"))
        self._accounting_delay = vocabulary.accounting_delay(configuration)
        size = grid.least([configuration["max_aj_tasks"]]) or _NO_LIMIT
        return Limits(size, None, self._queues, throttles=True, withdraws=True, chains=True)

    def check(self, resources: Resources) -> None:
        self._vocabulary.request(resources)
        is_pattern = re.search(r"[@*?\[,|&!]", resources.queue or "")
        if not is_pattern and "-q" not in resources.cluster_options:
            self._check_queue(resources)

    def submit(self, job: ArrayJob) -> str:
        reply = self.transport.run(self._submit_command(job))
        if ids := _SUBMITTED.findall(reply.stdout):
            if "no suitable queues" in reply.stdout + reply.stderr:
                self._doubted.add(ids[-1])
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
            state = self._state(row)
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
        return _ended(record, self._queues) if record else state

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
        words += self._vocabulary.request(job.resources)
        return Command([*words, *job.resources.cluster_options], script)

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

    def _state(self, row: _Row) -> ElementState:
        if "E" in row.state:
            return ElementState(Phase.BLOCKED, f"Grid Engine put it in {row.state}", Cause.START)
        if "q" not in row.state:
            suspended = bool(re.search("[sST]", row.state))
            words = f"job {row.job} is suspended ({row.state})" if suspended else row.state
            return ElementState(Phase.RUNNING, words, notable=suspended)
        if "h" in row.state:
            return ElementState(Phase.PENDING, f"job {row.job} is held ({row.state})", notable=True)
        if row.job in self._doubted:
            words = f"no suitable queues. It may never start; `qalter -w p {row.job}` says why"
            return ElementState(Phase.PENDING, words, notable=True)
        return ElementState(Phase.PENDING, row.state)

    def _rows(self) -> list[_Row]:
        # The options widen any filter in sge_qstat. `-g d` would make it 1,000 times larger.
        text = self._ask("qstat", "-xml", "-u", "$user", "-s", "a")
        tags = ("JB_job_number", "JB_name", "state", "tasks")
        return [
            _Row(*(entry.findtext(tag, "") for tag in tags))
            for entry in _document(text).iter("job_list")
        ]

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


def _document(text: str) -> ElementTree.Element:
    match = re.search(r"<job_info\b.*</job_info>", text, re.DOTALL)  # sites print notices
    with suppress(ElementTree.ParseError):
        if match:
            return ElementTree.fromstring(match[0])
    raise SchedulerUnclear(f"`qstat -xml` did not answer as Grid Engine does: {text[:200]!r}")


def _ended(record: dict[str, str], queues: grid.Queues) -> ElementState:
    failed, _, why = (part.strip() for part in record.get("failed", "0").partition(":"))
    if failed != _ENFORCED_LIMIT:
        status = " ".join(record.get("exit_status", "unknown").split())
        return ElementState(Phase.ENDED, "; ".join(filter(None, [f"exit status {status}", why])))
    # One code stands for every limit, so only the time that it ran can tell which.
    asked = re.search(r"\bh_rt=([\d:]+)", record.get("category", ""))
    of_queue = queues.get(record.get("qname"), QueueTimes()).default
    allowed = (grid.clock_seconds(asked[1]) if asked else of_queue) or math.inf
    ran = re.search(r"\d{1,18}(\.\d+)?", record.get("ru_wallclock", ""))
    seconds = float(ran[0]) if ran else 0
    words = f"{why}, after {format_time(seconds)} and with {record.get('maxvmem')} in use"
    return ElementState(Phase.ENDED, words, Cause.TIME if seconds >= allowed - 1 else Cause.MEMORY)
