"""Reads one call of `sbatch`: its options from the script, the environment and the command line."""

import os
import re
import shlex
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from swath.backends.slurm.options import amount, as_words, gpus_in, minutes
from swath.bridges.slurm.arguments import Grammar, Options, Refusal, indices_in

MOST_ELEMENTS = 1_000_000
_MOST_SCRIPT_BYTES = 4 * 1024 * 1024  # as in Slurm
_BAD_OPTION = 255

# swath itself acts on these.
_OWN = """
    a,array= A,account= c,cpus-per-task= D,chdir= d,dependency= e,error= G,gpus= h,help i,input=
    J,job-name= N,nodes= n,ntasks= o,output= p,partition= Q,quiet t,time= V,version v,verbose W,wait
    comment= export= gpus-per-node= gpus-per-task= gres= ignore-pbs kill-on-invalid-dep= mail-type=
    mail-user= mem= mem-per-cpu= mincpus= nice? no-requeue ntasks-per-node= open-mode= parsable
    requeue signal= tasks-per-node= test-only tmp= wckey= wrap=
"""
# These describe the request, and go to a real Slurm with the element that runs the job.
_PASSED = """
    C,constraint= k,no-kill L,licenses= M,clusters= m,distribution= q,qos= S,core-spec=
    s,oversubscribe w,nodelist= x,exclude= cores-per-socket= cpu-freq= cpus-per-gpu= exclusive?
    gpu-bind= gpu-freq= gres-flags= hint= mcs-label= mem-bind= mem-per-gpu= prefer= priority=
    propagate? reservation= sockets-per-node= switches= threads-per-core= wait-all-nodes=
"""
_REFUSED = """
    b,begin= B,extra-node-info= F,nodefile= H,hold O,overcommit bb= bbf= container= contiguous
    deadline= export-file= get-user-env? gid= ntasks-per-core= ntasks-per-gpu= ntasks-per-socket=
    profile= reboot spread-job time-min= uid= use-min-nodes
"""
_SBATCH = Grammar(_OWN + _PASSED + _REFUSED, bad_status=_BAD_OPTION)
_PASSED_NAMES, _REFUSED_NAMES = Grammar(_PASSED).names, Grammar(_REFUSED).names
_FROM_VARIABLES = {
    **{n: n for n in ("account", "clusters", "constraint", "export", "gpus", "gres", "job-name")},
    **{n: n for n in ("mem-per-cpu", "open-mode", "output", "error", "partition", "qos", "wckey")},
    **{n: n for n in ("reservation", "signal", "gpus-per-node", "gpus-per-task")},
    "timelimit": "time",
    "mem-per-node": "mem",
    "array-inx": "array",
}
_RIVALS = ({"mem", "mem-per-cpu", "mem-per-gpu"}, {"requeue", "no-requeue"})
# These differ from one shell to the next, and mean nothing to a job.
_FLEETING = re.compile(r"_|SHLVL|(OLD)?PWD|SWATH_\w+|SLURM_(?!CONF\Z)\w+")
_ALWAYS_KEPT = ("HOME", "USER", "LOGNAME", "SHELL", "PATH", "TMPDIR", "SLURM_CONF")
_NOT_A_SCRIPT = (
    "This does not look like a batch script.  The first\n"
    "line must start with #! followed by the path to an interpreter.\n"
    "For instance: #!/bin/sh"
)


class Caller(NamedTuple):
    """This is the process that has called a look-alike command."""

    folder: str
    environment: Mapping[str, str]
    umask: int
    read: Callable[[str, int], bytes | None]  # up to so much of a file, or with "" of its input
    show: Callable[[str], None]  # on its standard output


class Submission(NamedTuple):
    """This is all that a call of `sbatch` has said. Stores hold its fields in this order."""

    name: str
    options: Options
    folder: str  # the caller's
    umask: int
    script: str = ""
    arguments: Sequence[str] = ()
    variables: Mapping[str, str | None] = {}  # where they differ from those of `swath wrap`

    def array(self) -> tuple[Sequence[int], int]:
        """Return an array's indices and how many may run at once, which is 0 for any number."""
        if "array" not in self.options:
            return (), 0
        text, _, limit = self.options["array"].strip("[]").partition("%")
        try:
            indices, most = indices_in(text, MOST_ELEMENTS), int(limit or 0)
        except ValueError:
            raise Refusal(
                "Batch job submission failed: Invalid job array specification\n"
                f"Write it as in 0-99:2%10, with up to {MOST_ELEMENTS:,} elements."
            ) from None
        return indices, most if 0 < most < len(indices) else 0

    def warning(self) -> tuple[str, float] | None:
        """Return the signal that it wants before its time limit, and how long before."""
        if "signal" not in self.options:
            return None
        match = re.fullmatch(r"(?:[RB]+:)?(?:SIG)?(\w+)(?:@(\d+))?", self.options["signal"].upper())
        if not (match and (match[1].isdecimal() or hasattr(signal, f"SIG{match[1]}"))):
            raise Refusal("Invalid --signal specification", _BAD_OPTION)
        return match[1], float(match[2] or 60)


def read_call(words: Sequence[str], caller: Caller, base: Mapping[str, str]) -> Submission:
    """Read a call, or refuse it. `base` is the environment that the job's element will have."""
    pairs, rest = _SBATCH.read(words, mixed=False)
    if (typed := dict(pairs)).keys() & {"help", "version"}:
        return Submission("", typed, caller.folder, caller.umask)
    if "wrap" in typed and rest:
        raise Refusal("Script arguments not permitted with --wrap option")
    if "wrap" in typed:
        name, script = "wrap", f"#!/bin/sh\n{typed.pop('wrap')}\n"
    else:
        name = os.path.basename(rest[0]) if rest else "sbatch"
        script = _read_script(rest[0] if rest else "", caller)
    variables = {o: f"SBATCH_{n.upper().replace('-', '_')}" for n, o in _FROM_VARIABLES.items()}
    inherited = {o: caller.environment[v] for o, v in variables.items() if v in caller.environment}
    options: Options = {}
    for layer in (_directives(script, "ignore-pbs" in typed), inherited, typed):
        for rivals in (each for each in _RIVALS if each & layer.keys()):
            options = {name: value for name, value in options.items() if name not in rivals}
        options |= layer
    options = {n: v for n, v in options.items() if v or n not in _SBATCH.need_values}
    _refuse_what_cannot_be(options)
    changes = _changes(base, _exported(options.get("export", "ALL"), caller.environment))
    name = options.get("job-name") or name
    submission = Submission(name, options, caller.folder, caller.umask, script, rest[1:], changes)
    submission.warning()
    return submission


def count_of(options: Options, *names: str) -> int:
    """Return the first of these options that is given, or else 1."""
    for name in (each for each in names if each in options):
        if not (re.fullmatch(r"\d{1,9}", options[name]) and int(options[name])):
            raise Refusal(f'Invalid numeric value "{options[name]}" for --{name}.')
        return int(options[name])
    return 1


def tasks_of(options: Options) -> int:
    return count_of(options, "ntasks", "ntasks-per-node", "tasks-per-node")


def cpus_of(options: Options) -> int:
    return max(tasks_of(options) * count_of(options, "cpus-per-task"), count_of(options, "mincpus"))


def megabytes_of(options: Options, name: str) -> int:
    if (found := amount(options.get(name, "0"))) is None:
        raise Refusal(f"Invalid --{name} specification", _BAD_OPTION)
    return found


def request_of(options: Options, on_slurm: bool) -> dict[str, object]:
    """Return the settings that a job's options amount to."""
    cpus, passed = cpus_of(options), {n: v for n, v in options.items() if n in _PASSED_NAMES}
    memory = megabytes_of(options, "mem") or megabytes_of(options, "mem-per-cpu") * cpus
    if "mem" in options and not memory:  # which asks for all that a node has
        passed["mem"] = "0"
    gpus = options.get("gpus") or options.get("gpus-per-node")
    if each_task := options.get("gpus-per-task"):
        gpus = re.sub(r"\d+$", lambda count: str(int(count[0]) * tasks_of(options)), each_task)
    if (gres := options.get("gres", "none")).lower() != "none":
        if "," in gres or not (counts := gpus_in(gres)):
            passed["gres"] = gres
        else:
            gpus = f"{max(counts)}:{counts['']}".lstrip(":")
    for name in passed if not on_slurm else ():
        raise Refusal(f"--{name} is for a real Slurm, and swath runs this job elsewhere.")
    if on_slurm and "wckey" in options:  # elsewhere it is only a label
        passed["wckey"] = options["wckey"]
    nice, disk, limit = options.get("nice"), megabytes_of(options, "tmp"), _minutes_of(options)
    if nice and not re.fullmatch(r"-?\d{1,9}", nice):
        raise Refusal("Invalid --nice value", _BAD_OPTION)
    request = {
        "cpus": cpus if cpus > 1 or "cpus-per-task" in options else None,
        "memory": memory and f"{memory}M",
        "time": limit and f"{limit}m",
        "disk": disk and f"{disk}M",
        "gpus": gpus,
        "queue": options.get("partition") and (options["partition"],),
        "account": options.get("account"),
        "priority": nice is not None and -int(nice or 100),
        "cluster_options": shlex.join(as_words(dict(sorted(passed.items())))),
    }
    return {name: value for name, value in request.items() if value}


def _minutes_of(options: Options) -> int | None:
    text = options.get("time", "0")
    if not (minutes(text) or re.fullmatch(r"[0:-]+|-1|infinite|unlimited", text.lower())):
        raise Refusal("Invalid --time specification", _BAD_OPTION)
    return minutes(text)


def _read_script(path: str, caller: Caller) -> str:
    if (data := caller.read(path, _MOST_SCRIPT_BYTES + 1)) is None:
        raise Refusal(f"Unable to open file {path}")
    for is_bad, why in (
        (not data, "Batch script is empty!"),
        (len(data) > _MOST_SCRIPT_BYTES, "Batch script is larger than 4 MiB."),
        (not re.match(rb"#![ \t]*\S", data), _NOT_A_SCRIPT),
        (
            b"\0" in data,
            "The Slurm controller does not allow scripts that contain a NULL character",
        ),
        (b"\r\n" in data, r"Batch script contains DOS line breaks (\r\n)"),
    ):
        if is_bad:
            raise Refusal(why)
    return os.fsdecode(data)


def _directives(script: str, ignores_pbs: bool) -> Options:
    words: list[str] = []
    for line in (lines := list(_leading_comments(script))):
        try:
            words += shlex.split(line[7:], comments=True) if line.startswith("#SBATCH") else ()
        except ValueError:
            raise Refusal(f"Unmatched quote in script line: {line}", _BAD_OPTION) from None
    if not (words or ignores_pbs) and any(each.startswith(("#PBS", "#BSUB")) for each in lines):
        raise Refusal("swath wrap reads only #SBATCH lines. Write those, or give --ignore-pbs.")
    pairs, rest = _SBATCH.read(words, mixed=False)
    if rest:
        raise Refusal(f"Invalid directive found in batch script: {rest[0]}", _BAD_OPTION)
    return dict(pairs)


def _leading_comments(script: str) -> Iterator[str]:
    for line in re.finditer(r".+", script):
        if not line[0].lstrip().startswith("#") and line[0].strip():
            return
        yield line[0]


def _refuse_what_cannot_be(options: Options) -> None:
    for name in sorted(_REFUSED_NAMES & options.keys()):
        raise Refusal(f"swath wrap cannot honour --{name}. Leave it out.")
    for name, allowed, cure in (
        ("nodes", r"1(-\d+)?", "A job gets one node."),
        ("mail-type", "none", "For one mail when all has ended, give swath wrap --on-end."),
        ("kill-on-invalid-dep", "yes", "A job that can never start is cancelled."),
        ("open-mode", "a.*|t.*", "Give append or truncate."),
    ):
        if name in options and not re.fullmatch(allowed, options[name].lower()):
            raise Refusal(f"swath wrap cannot honour --{name}={options[name]}. {cure}")
    if len(_RIVALS[0] & options.keys()) > 1:
        raise Refusal("--mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive.")


def _exported(export: str, environment: Mapping[str, str]) -> dict[str, str]:
    items = re.findall(r"""(?:[^,"']|"[^"]*"|'[^']*')+""", export)
    has_all = "ALL" in map(str.upper, items)
    chosen = {n: v for n, v in environment.items() if has_all or n in _ALWAYS_KEPT or n in items}
    return chosen | dict(item.split("=", 1) for item in items if "=" in item)


def _changes(base: Mapping[str, str], wanted: Mapping[str, str]) -> dict[str, str | None]:
    changes = {n: wanted.get(n) for n in sorted({*base, *wanted}) if base.get(n) != wanted.get(n)}
    return {name: value for name, value in changes.items() if not _FLEETING.fullmatch(name)}
