"""Answers `squeue` and `sacct`, and chooses the jobs that those and `scancel` mean."""

import getpass
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date, datetime
from itertools import groupby
from typing import NamedTuple

from swath.backends import ranges
from swath.bridges.slurm import job_script
from swath.bridges.slurm.arguments import Grammar, Options, Refusal, indices_in
from swath.bridges.slurm.jobs import Batch, Element, State
from swath.bridges.slurm.queue import LISTED_SECONDS, Queue
from swath.bridges.slurm.submission import MOST_ELEMENTS, cpus_of, megabytes_of

_SQUEUE = Grammar("""
    A,account= a,all h,noheader j,jobs= l,long M,clusters= n,name= O,Format= o,format= p,partition=
    r,array t,states= u,user= local me only-job-state
""")
_SACCT = Grammar("""
    A,accounts= a,allusers b,brief D,duplicates E,endtime= j,jobs= L,allclusters M,clusters=
    n,noheader o,format= P,parsable2 p,parsable r,partition= S,starttime= s,state= u,user=
    X,allocations array delimiter= fields= name= noconvert units=
""")
_SHORT = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
_LONG = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R"
# No job here is ever in these, but people ask for them.
_OTHER_STATES = re.compile(
    r"S|CG|CF|PR|BF|DL|RQ|RH|RS|ST|SUSPENDED|COMPLETING|CONFIGURING|PREEMPTED|BOOT_FAIL|DEADLINE"
    r"|REQUEUED|REQUEUE_HOLD|RESIZING|STOPPED|SPECIAL_EXIT"
)
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


class Row(NamedTuple):
    """A row shows one job, or those of an array that have never started."""

    job: Element
    id: str
    indices: str
    step: str = ""

    def option(self, name: str, otherwise: str = "") -> str:
        return self.job.batch.submission.options.get(name, otherwise)

    @property
    def partition(self) -> str:
        return self.job.batch.resources[0].queue or self.option("partition", "swath")

    @property
    def seconds(self) -> float:
        job = self.job
        has_run = job.started_at and job.state is not State.PENDING
        return (job.ended_at or time.time()) - (job.started_at or 0) if has_run else 0

    @property
    def limit(self) -> float | None:
        return self.job.batch.resources[0].time

    @property
    def cpus(self) -> int:
        return cpus_of(self.job.batch.submission.options)

    @property
    def reason(self) -> str:
        if self.job.is_held:
            return "Dependency"
        return {"F": "NonZeroExitCode", "TO": "TimeLimit"}.get(self.job.state.value, "None")

    def memory(self, cpus: int) -> str:
        options = self.job.batch.submission.options
        size = megabytes_of(options, "mem") or megabytes_of(options, "mem-per-cpu") * cpus
        return f"{size // 1024}G" if size and not size % 1024 else f"{size}M" if size else "0"


def _short_time(seconds: float | None) -> str:
    if seconds is None:
        return "UNLIMITED"
    return _long_time(seconds).removeprefix("00:").removeprefix("0")


def _long_time(seconds: float) -> str:
    days, rest = divmod(max(int(seconds), 0), 86400)
    return f"{days}-" * bool(days) + time.strftime("%H:%M:%S", time.gmtime(rest))


def _moment(at: float | None, otherwise: str) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(at)) if at else otherwise


def _where(row: Row) -> str:
    is_explained = row.job.state in (State.PENDING, State.FAILED, State.TIMEOUT)
    return f"({row.reason})" if is_explained else row.job.host


def _exit_code(row: Row) -> str:
    code = row.job.exit_code
    return "0:125" if row.job.state is State.OUT_OF_MEMORY else f"{max(code, 0)}:{max(-code, 0)}"


def _state(row: Row) -> str:
    by_whom = f" by {os.getuid()}" * (row.job.state is State.CANCELLED and not row.step)
    return row.job.state.name + by_whom


Field = Callable[[Row], object]
# Each has its letter for -o, its name for -O, and its heading.
_SQUEUE_FIELDS: list[tuple[str, str, str, Field]] = [
    ("i", "jobarrayid", "JOBID", lambda row: row.id),
    ("A", "jobid", "JOBID", lambda row: row.job.id),
    ("F", "arrayjobid", "ARRAY_JOB_ID", lambda row: row.job.batch.id),
    ("K", "arraytaskid", "ARRAY_TASK_ID", lambda row: row.indices or "N/A"),
    ("j", "name", "NAME", lambda row: row.job.batch.submission.name),
    ("u", "username", "USER", lambda row: getpass.getuser()),
    ("U", "userid", "UID", lambda row: os.getuid()),
    ("P", "partition", "PARTITION", lambda row: row.partition),
    ("a", "account", "ACCOUNT", lambda row: row.option("account", "(null)")),
    ("q", "qos", "QOS", lambda row: row.option("qos", "(null)")),
    ("k", "comment", "COMMENT", lambda row: row.option("comment", "(null)")),
    ("w", "wckey", "WCKEY", lambda row: row.option("wckey", "(null)")),
    ("E", "dependency", "DEPENDENCY", lambda row: row.option("dependency", "(null)")),
    ("t", "statecompact", "ST", lambda row: row.job.state.value),
    ("T", "state", "STATE", lambda row: row.job.state.name),
    ("r", "reason", "REASON", lambda row: row.reason),
    ("R", "reasonlist", "NODELIST(REASON)", _where),
    ("N", "nodelist", "NODELIST", lambda row: row.job.host),
    ("D", "numnodes", "NODES", lambda row: 1),
    ("C", "numcpus", "CPUS", lambda row: row.cpus),
    ("m", "minmemory", "MIN_MEMORY", lambda row: row.memory(1)),
    ("M", "timeused", "TIME", lambda row: _short_time(row.seconds)),
    ("l", "timelimit", "TIME_LIMIT", lambda row: _short_time(row.limit)),
    ("L", "timeleft", "TIME_LEFT", lambda row: _short_time(row.limit and row.limit - row.seconds)),
    ("V", "submittime", "SUBMIT_TIME", lambda row: _moment(row.job.batch.submitted_at, "")),
    ("S", "starttime", "START_TIME", lambda row: _moment(row.job.started_at, "N/A")),
    ("e", "endtime", "END_TIME", lambda row: _moment(row.job.ended_at, "N/A")),
    ("Z", "workdir", "WORK_DIR", lambda row: job_script.folder_of(row.job)),
]
_BY_LETTER = {letter: (heading, field) for letter, _, heading, field in _SQUEUE_FIELDS}
_BY_NAME = {name: (heading, field) for _, name, heading, field in _SQUEUE_FIELDS}
# Each has its width, which is below 0 if it stands to the left.
_SACCT_FIELDS: dict[str, tuple[int, Field]] = {
    "JobID": (-12, lambda row: row.id + row.step),
    "JobIDRaw": (-12, lambda row: f"{row.job.id}{row.step}"),
    "JobName": (10, lambda row: row.step[1:] or row.job.batch.submission.name),
    "Partition": (10, lambda row: "" if row.step else row.partition),
    "Account": (10, lambda row: row.option("account")),
    "User": (9, lambda row: "" if row.step else getpass.getuser()),
    "State": (10, _state),
    "ExitCode": (8, _exit_code),
    "Reason": (22, lambda row: row.reason),
    "Comment": (14, lambda row: row.option("comment")),
    "AllocCPUS": (10, lambda row: row.cpus),
    "NCPUS": (10, lambda row: row.cpus),
    "ReqCPUS": (8, lambda row: row.cpus),
    "NNodes": (8, lambda row: 1),
    "NodeList": (15, lambda row: row.job.host or "None assigned"),
    "ReqMem": (10, lambda row: "" if row.step else row.memory(row.cpus)),
    "Elapsed": (10, lambda row: _long_time(row.seconds)),
    "ElapsedRaw": (10, lambda row: int(row.seconds)),
    "Timelimit": (10, lambda row: _long_time(row.limit) if row.limit else "Partition_Limit"),
    "Submit": (19, lambda row: _moment(row.job.batch.submitted_at, "")),
    "Start": (19, lambda row: _moment(row.job.started_at, "Unknown")),
    "End": (19, lambda row: _moment(row.job.ended_at, "Unknown")),
    "WorkDir": (20, lambda row: job_script.folder_of(row.job)),
    "MaxRSS": (10, lambda row: ""),  # as where Slurm gathers none. `swath status --tasks` has it
}


def squeue(queue: Queue, words: Sequence[str]) -> Iterator[str]:
    options, rest = _SQUEUE.lists(words)
    ids, recently = ",".join([options.get("jobs", ""), *rest]).strip(","), time.time()
    known = named(queue, ids) if ids else elements_of([*queue.recent, *queue.live.values()])
    jobs = [job for job in known if (job.ended_at or recently) > recently - LISTED_SECONDS]
    if ids and "," not in ids and not jobs:
        raise Refusal("Invalid job id specified")
    jobs = matching(jobs, options, options.get("states") or "PD,R")
    pieces = _pieces_of(options)
    if "noheader" not in options:
        yield from [time.ctime()] * ("long" in options)
        yield "".join(piece(None) for piece in pieces)
    for row in sorted(_rows(jobs, "array" in options), key=lambda row: row.job.state.value):
        yield "".join(piece(row) for piece in pieces)


def sacct(queue: Queue, words: Sequence[str]) -> Iterator[str]:
    options, _ = _SACCT.lists(words)
    own = (batch for batch in queue.batches.values() if batch.is_ours)
    jobs = named(queue, options["jobs"]) if "jobs" in options else elements_of(own)
    start, end = _time_in(options.get("starttime", "1970-01-02")), _time_in(options.get("endtime"))
    jobs = [j for j in jobs if (j.ended_at or start) >= start and j.batch.submitted_at <= end]
    columns = _columns_of(options)
    lines = [[name for name, _, _ in columns]] * ("noheader" not in options)
    is_plain = options.keys().isdisjoint({"parsable", "parsable2"})
    lines += [["-" * abs(width) for _, width, _ in columns]] * (is_plain and bool(lines))
    for row in _rows(matching(jobs, options, options.get("state") or "all"), "array" in options):
        has_step = row.job.started_at and "allocations" not in options
        for each in [row, row._replace(step=".batch")] if has_step else [row]:
            lines.append([str(field(each)) for _, _, field in columns])
    mark = options.get("delimiter", "|")
    for cells in lines:
        if is_plain:
            yield "".join(_cell(c, column[1]) for c, column in zip(cells, columns, strict=True))
        else:
            yield mark.join(cells) + mark * ("parsable" in options)


def elements_of(batches: Iterable[Batch]) -> list[Element]:
    return [job for batch in batches for job in batch.elements.values()]


def named(queue: Queue, ids: str) -> list[Element]:
    """Return the known jobs among ids such as 7,8_2,9_[1-3]."""
    jobs: dict[Element, None] = {}
    for text in re.findall(r"(?:[^,\s\[]|\[[^\]]*\])+", ids):
        match = re.fullmatch(r"(\d{1,18})(?:_\[?([-\d,:]+)(?:%\d+)?\]?)?(?:\.batch)?", text)
        try:
            indices = indices_in(match[2], MOST_ELEMENTS) if match and match[2] else []
        except ValueError:
            match = None
        if not match:
            raise Refusal(f"Invalid job id: {text}")
        for name in [f"{match[1]}_{index}" for index in indices] or [match[1]]:
            if found := queue.find(name):
                jobs |= dict.fromkeys(elements_of([found]) if isinstance(found, Batch) else [found])
    return list(jobs)


def matching(jobs: list[Element], options: Options, states: str) -> list[Element]:
    """Keep the jobs with these states, and the user, name, partition and account that are given."""
    wanted = set[State]()
    for word in states.upper().split(","):
        found = {state for state in State if word in ("ALL", state.name, state.value)}
        if not (found or _OTHER_STATES.fullmatch(word)):
            raise Refusal(f"Invalid job state specified: {word}")
        wanted |= found
    if {getpass.getuser(), str(os.getuid()), ""}.isdisjoint(options.get("user", "").split(",")):
        return []
    tests: dict[str, Field] = {
        **dict.fromkeys(["name", "jobname"], _BY_NAME["name"][1]),
        **dict.fromkeys(["account", "accounts"], _BY_NAME["account"][1]),
        "partition": _BY_NAME["partition"][1],
    }
    for name in tests.keys() & options.keys():
        values = {options[name], *options[name].split(",")}
        jobs = [job for job in jobs if tests[name](Row(job, "", "")) in values]
    return [job for job in jobs if job.state in wanted]


def _rows(jobs: Iterable[Element], one_each: bool) -> Iterator[Row]:
    for batch, members in groupby(jobs, lambda job: job.batch):
        unstarted: dict[State, list[Element]] = {}
        for job in members:
            if one_each or job.index is None or job.started_at:
                yield Row(job, job.name, "" if job.index is None else str(job.index))
            else:
                unstarted.setdefault(job.state, []).append(job)
        for alike in unstarted.values():
            spans = ",".join(*ranges.batches([job.index or 0 for job in alike], len(alike)))
            spans += f"%{batch.most_at_once}" * bool(batch.most_at_once)
            yield Row(alike[0], f"{batch.id}_[{spans}]", spans)


def _pieces_of(options: Options) -> list[Callable[[Row | None], str]]:
    """Return what gives each part of a line of squeue's, or with None of its heading."""

    def piece(
        found: tuple[str, Field] | None, name: str, dot: str, width: str, after: str
    ) -> Callable[[Row | None], str]:
        if not found:
            raise Refusal(f"Invalid job format specification: {name}. swath wrap does not have it.")
        layout = f"{'>' if dot else '<'}{width}.{width}" if int(width or 0) else ""
        return lambda row: format(str(found[1](row)) if row else found[0], layout) + after

    if "Format" in options:
        fields = re.findall(r"([^,:]+)(:?)(\.?)(\d{0,4})([^,]*)", options["Format"])
        return [
            piece(_BY_NAME.get(name.lower()), name, dot, width if colon else "20", after)
            for name, colon, dot, width, after in fields
        ]
    text = options.get("format", _LONG if "long" in options else _SHORT)
    fields = re.findall(r"%(\.?)(\d{0,4})(.?)([^%]*)", text, re.S)
    pieces = [piece(_BY_LETTER.get(n), n, dot, width, after) for dot, width, n, after in fields]
    return [lambda _: text.partition("%")[0], *pieces]


def _columns_of(options: Options) -> list[tuple[str, int, Field]]:
    default = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
    text = options.get("format") or options.get("fields")
    chosen: list[tuple[str, int]] = []
    for word in filter(
        None, (text or ("JobID,State,ExitCode" if "brief" in options else default)).split(",")
    ):
        start, _, width = word.strip().lower().partition("%")
        name = next((each for each in _SACCT_FIELDS if each.lower().startswith(start)), "")
        if not (name and re.fullmatch(r"(-?\d{1,4})?", width)):
            raise Refusal(f'Invalid field requested: "{word}"')
        chosen.append((name, int(width or 0)))
    widths = {name: width for name, width in chosen if width}  # the last holds for all of a name
    return [(n, widths.get(n, _SACCT_FIELDS[n][0]), _SACCT_FIELDS[n][1]) for n, _ in chosen]


def _cell(text: str, width: int) -> str:
    text = text if len(text) <= abs(width) else text[: abs(width) - 1] + "+"
    return (text.ljust(-width) if width < 0 else text.rjust(width)) + " "


def _time_in(text: str | None) -> float:
    text = (text or "now").lower()
    if match := re.fullmatch(r"now(?:([-+]\d{1,9})(?:([smhdw])[a-z]*)?)?", text):
        return time.time() + int(match[1] or 0) * _UNIT_SECONDS[match[2] or "s"]
    text = str(date.today()) if text in ("today", "midnight") else text.upper()
    try:
        return datetime.fromisoformat(f"{date.today()}T" * (text[2:3] == ":") + text).timestamp()
    except ValueError:
        raise Refusal(f"Invalid time specification: {text}. Give YYYY-MM-DD[THH:MM].") from None
