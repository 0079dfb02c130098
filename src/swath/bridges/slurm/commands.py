"""Carries out one call of a look-alike command, in the driver's process."""

from collections.abc import Sequence

from swath.bridges.slurm import listing
from swath.bridges.slurm.arguments import Grammar, Refusal
from swath.bridges.slurm.jobs import State
from swath.bridges.slurm.queue import Queue
from swath.bridges.slurm.submission import Caller, read_call
from swath.model.errors import SwathError

NAMES = ("sbatch", "squeue", "sacct", "scancel")
_VERSION = "slurm 22.05.8"  # whose answers these follow
_HELP = "This is the {} of swath wrap. It takes Slurm's common options, and refuses others by name."
_SCANCEL = Grammar("""
    A,account= b,batch f,full M,clusters= n,name= p,partition= Q,quiet s,signal= t,state= u,user=
    v,verbose jobname= me
""")
_FILTERS = {"account", "name", "jobname", "partition", "state", "user", "me"}
_LAST_REAL_ID = 67_043_328


def answer(queue: Queue, name: str, words: Sequence[str], caller: Caller) -> tuple[int, str]:
    """Return the command's exit status and its error output."""
    try:
        if words and words[0] in ("--help", "--usage", "--version", "-V"):
            caller.show(f"{_VERSION if 'v' in words[0].lower() else _HELP.format(name)}\n")
        elif name == "sbatch":
            return _sbatch(queue, words, caller)
        elif name == "scancel":
            _scancel(queue, words)
        else:
            with queue.lock:
                lines = list((listing.squeue if name == "squeue" else listing.sacct)(queue, words))
            caller.show("".join(f"{line}\n" for line in lines))
    except SwathError as error:
        status = error.status if isinstance(error, Refusal) else 1
        return status, "".join(f"{name}: error: {line}\n" for line in str(error).splitlines())
    return 0, ""


def _sbatch(queue: Queue, words: Sequence[str], caller: Caller) -> tuple[int, str]:
    submission = read_call(words, caller, queue.base)
    options = submission.options
    if options.keys() & {"help", "version"}:
        return answer(queue, "sbatch", ["--help" if "help" in options else "-V"], caller)
    with queue.lock:
        if "test-only" in options:
            queue.check(submission)
            return 0, "sbatch: swath wrap would take this job\n"
        batch = queue.submit(submission)
    if "quiet" not in options:
        caller.show(
            f"{batch.id}\n" if "parsable" in options else f"Submitted batch job {batch.id}\n"
        )
    if "wait" not in options:
        return 0, ""
    with queue.lock:
        queue.lock.wait_for(lambda: not batch.unended)
    failed = (job for job in batch.elements.values() if job.state is not State.COMPLETED)
    return max((max(job.exit_code, 1) for job in failed), default=0), ""


def _scancel(queue: Queue, words: Sequence[str]) -> None:
    options, ids = _SCANCEL.lists(words)
    if options.get("signal", "9").upper().removeprefix("SIG") not in ("9", "KILL"):
        raise Refusal("swath wrap cannot honour --signal. It can only cancel a job.")
    if not (ids or _FILTERS & options.keys()):
        raise Refusal("No job identification provided")
    with queue.lock:
        live = listing.elements_of(queue.live.values()) if not ids else []
        jobs = listing.matching(
            listing.named(queue, ",".join(ids)) or live, options, options.get("state") or "all"
        )
        queue.cancel(jobs)
    numbers = (
        each.partition("_")[0] for word in ids for each in word.split(",") if "[" not in word
    )
    others = [each for each in numbers if each.isdecimal() and int(each) <= _LAST_REAL_ID]
    if others := others + [job.name for job in jobs if job.unended]:
        raise Refusal(f"{', '.join(others)}: not a job of this swath wrap, so it goes on.")
