"""This module writes submit descriptions, the text that `condor_submit` reads."""

import math
import posixpath
import re
from collections.abc import Mapping, Sequence

from swath.backends.htcondor import supervisor
from swath.backends.htcondor.ads import CANNOT_READ_SCRIPT
from swath.formats.causes import COULD_NOT_START
from swath.model.errors import SchedulerError
from swath.model.jobs import ArrayJob, Transfer
from swath.model.resources import Resources
from swath.model.units import MIB

TAG = "SwathTag"
AVOID = "SwathAvoid"  # the machines that a job keeps off, so that one edit changes them
_ELSEWHERE = f"(MY.{AVOID} is undefined || !stringListIMember(TARGET.Machine, MY.{AVOID}))"
# The runner ends a task that is over its time, and says so. HTCondor's limit is for when it cannot.
_TIME_MARGIN_SECONDS = 60
# The schedd pays for each proc that it makes, even one that is withdrawn before it starts. So a
# large cluster is a factory, which keeps this many waiting, or twice as many as have started.
_LEAST_IDLE = 50
_GROWING_IDLE = f"max({{{_LEAST_IDLE}, (JobMaterializeNextProcId ?: 0) * 2 / 3}})"
# With no driver to clear it away, a stuck element stays just long enough for its reason to be seen.
_FOR_DETACHED = {
    "+SwathDetached": "true",
    "on_exit_hold": f"ExitCode =?= {COULD_NOT_START} || ExitCode =?= {CANNOT_READ_SCRIPT}",
    "periodic_remove": f"{supervisor.STUCK} && time() - EnteredCurrentStatus > 600",
}
# Commands on which the job script, or the way that swath follows its jobs, depends.
_RESERVED = re.compile(
    r"executable|arguments|initial_?dir|iwd|transfer_(executable|(in|out)put_(files|remaps))"
    rf"|preserve_relative_paths|max_(materialize|idle)|queue|(\+|my\.)({TAG}|{AVOID})",
    re.IGNORECASE,
)
_EXAMPLE = """cluster_options = ["+WantGlidein=true", "'+JobFlavour = \\"espresso\\"'"]"""


def of_array(job: ArrayJob, *, factories: bool) -> str:
    """Describe an array. `factories` says that the schedd can make procs as they are needed."""
    held = supervisor.is_needed(job)  # and held procs would count as idle
    gradual = factories and job.size > _LEAST_IDLE and not held
    commands = {
        # The script is an argument, so that it needs no right to execute and gets a true error.
        "executable": "/bin/bash",
        "transfer_executable": "false",
        "batch_name": _name(job),
        f"+{TAG}": f'"{job.tag}"',
        f"+{AVOID}": job.avoid and machine_list(job.avoid),
        "requirements": _ELSEWHERE,
        "notification": "never",
        # An element that has ended is no longer listed. A held one is, with its exit status.
        "on_exit_hold": "ExitCode =!= 0",
        **(_FOR_DETACHED if job.detached else {}),
        "hold": held and "true",
        "max_materialize": job.throttle,
        "max_idle": gradual and _LEAST_IDLE,
        "+JobMaterializeMaxIdle": gradual and _GROWING_IDLE,
        **(_with_transfer(job.transfer) if job.transfer else _without_transfer(job)),
        **_requests(job.resources, transfers=job.transfer is not None),
    }
    queue = f"queue {job.size}"
    if job.transfer and job.transfer.returns:
        own_files = [",".join(names) for names in job.transfer.by_element]
        in_a_dry_run = ["# a line for each element: its part of the manifest, and its inputs"]
        queue = "\n".join(["queue own_files from (", *(own_files or in_a_dry_run), ")"])
    own = [
        f"requirements = ({demand}) && {_ELSEWHERE}" if (demand := _demand(line)) else line
        for line in _own_lines(job.resources.cluster_options)
    ]
    return _text(commands, own, queue)


def of_supervisor(job: ArrayJob, cluster: str) -> str:
    """Describe the supervisor that releases a cluster's procs."""
    folder, script = posixpath.split(supervisor.script_path(job))
    commands = {
        "universe": "scheduler",
        "executable": "/bin/bash",
        "arguments": script,
        "initialdir": _folder(folder),
        "batch_name": f"{_name(job)}.supervisor",
        f"+{supervisor.SUPERVISES}": cluster,
        "notification": "never",
        "on_exit_remove": "ExitBySignal =!= true",
        "accounting_group": job.resources.account and _literal(job.resources.account),
    }
    return _text(commands, ())


def of_requests(wants: Resources, *, transfers: bool) -> str:
    """Describe a bare job on which to try `cluster_options`. Some count only beside a request."""
    commands = {"executable": "/bin/bash", **_requests(wants, transfers=transfers)}
    return _text(commands, _own_lines(wants.cluster_options))


def machine_list(machines: Sequence[str]) -> str:
    """Return the value for the attribute that names the machines to avoid."""
    return f'"{",".join(machines)}"'


def demands_on_a_node(wants: Resources) -> list[str]:
    """Return what a request asks of a node beyond amounts, as constraints on the node's own ad."""
    own = [demand for line in _own_lines(wants.cluster_options) if (demand := _demand(line))]
    demands = [re.sub(r"(?i)\bTARGET\.", "", demand) for demand in own[-1:]]
    return [*demands, *filter(None, [_has_model(wants, "GPUs_DeviceName")])]


def _demand(line: str) -> str | None:
    match = re.fullmatch(r"(?i)requirements *= *(.*)", line.strip())
    return match[1] if match else None


def _has_model(wants: Resources, attribute: str) -> str | None:
    model = wants.gpus and wants.gpus.model and re.sub(r"[-_.]", ".", wants.gpus.model)
    return f'regexp("(?<![a-z0-9]){model}(?![a-z0-9])", {attribute}, "i")' if model else None


def _text(commands: Mapping[str, object], own_lines: Sequence[str], queue: str = "queue") -> str:
    ours = [f"{name} = {value}" for name, value in commands.items() if value]
    return "\n".join([*ours, *own_lines, queue, ""])


def _own_lines(cluster_options: Sequence[str]) -> list[str]:
    """Check `cluster_options` and return them as lines, which come after ours and so win."""
    lines = [word for word in cluster_options if word not in ("-a", "-append")]
    for line in lines:
        command = re.fullmatch(r"(\+?[\w.]+) *= *([^\n]*[^\n\\ ])", line.strip())
        if not command:
            raise SchedulerError(
                f"cluster_options: {line!r} is not a line of a submit description. Write each as "
                f"name=value, in single quotes if it has spaces or quotes: {_EXAMPLE}"
            )
        name, value = command.groups()
        if _RESERVED.fullmatch(name):
            raise SchedulerError(f"cluster_options: swath needs to set {name} itself.")
        is_word = re.fullmatch(r"(?!(true|false|undefined)$)[a-z_][\w-]*", value, re.IGNORECASE)
        if is_word and name.lower().startswith(("+", "my.")):
            raise SchedulerError(
                f"cluster_options: HTCondor would not read {value} in {line!r} as text. Keep its "
                f"""quotes with single ones, as in '{name}="{value}"', """
                f"or write MY.{value} for the attribute of that name."
            )
    return lines


def _without_transfer(job: ArrayJob) -> dict[str, object]:
    script = posixpath.relpath(job.script_path, job.output_folder)
    return {
        "initialdir": _folder(job.output_folder),
        "arguments": f"{script} $(ClusterId) $(ProcId) shared",
        "should_transfer_files": "NO",
    }


def _with_transfer(transfer: Transfer) -> dict[str, object]:
    remaps = "; ".join(f"{name} = {place}" for name, place in transfer.returns.items())
    own_files = ["$(own_files)"] if transfer.returns else []
    return {
        "initialdir": _folder(transfer.folder),
        "arguments": f"{transfer.for_all[0]} $(ClusterId) $(ProcId)",
        "should_transfer_files": "YES",
        "when_to_transfer_output": "ON_EXIT",
        "transfer_input_files": ",".join([*transfer.for_all, *own_files]),
        "transfer_output_files": ",".join(transfer.returns) or '""',
        "transfer_output_remaps": remaps and f'"{remaps}"',
        "skip_filechecks": "true",  # or condor_submit would create the outputs, as plain files
    }


def _requests(wants: Resources, *, transfers: bool) -> dict[str, object]:
    # The limit that leaves out the time for transfers is never enforced on a job without any.
    time_limit = "allowed_execute_duration" if transfers else "allowed_job_duration"
    return {
        "request_cpus": wants.cpus,
        # A site may refuse a size that has no unit.
        "request_memory": wants.memory and f"{math.ceil(wants.memory / MIB)}M",
        "request_disk": wants.disk and f"{math.ceil(wants.disk / 1024)}K",
        "request_gpus": wants.gpus and wants.gpus.count,
        "require_gpus": _has_model(wants, "DeviceName"),
        time_limit: wants.time and math.ceil(wants.time) + _TIME_MARGIN_SECONDS,
        "accounting_group": wants.account and _literal(wants.account),
        "priority": wants.priority,
    }


def _name(job: ArrayJob) -> str:
    return _literal(re.sub(r"[\\\x00-\x1f]|\$(?=\$)", "_", job.name))


def _folder(path: str) -> str:
    # The schedd expands $$(...) when it has found a machine, and nothing escapes that.
    if re.search(r"[\n\r]|\$\$\(", path):
        raise SchedulerError(
            "HTCondor cannot use a path that has a line break or $$( in it. "
            f"Choose another --store or --name: {path!r}"
        )
    return _literal(path)


def _literal(text: str) -> str:
    return text.replace("$", "$(DOLLAR)")
