"""This module says whether a refusal by `sbatch` lasts, and what to do about it."""

import re

from swath.backends import grid
from swath.backends.slurm import options
from swath.backends.slurm.cluster import Cluster, Placement
from swath.backends.slurm.nodes import NodeKind
from swath.model.errors import SchedulerBusy, SchedulerError, SchedulerUnclear, did_you_mean
from swath.model.resources import Resources
from swath.model.units import MIB, format_size, plural
from swath.transport.shell import Reply

# Left alone, sbatch would go on trying for two minutes.
SLEEPS = r"(?m)^sbatch: .*(sleeping and|temporarily disabled,) retrying"
_FULL = re.compile(r"(unable to accept job|queue full), sleeping|MaxJobCount|Resource temporarily")
_QUEUED_JOBS = re.compile(r"MaxSubmit|GrpSubmit")
_OWN_QUEUED_JOBS = re.compile(r"AssocMaxSubmitJobLimit|QOSMaxSubmitJobPerUserLimit")
_PASSES = re.compile(r"Max(Submit|Job)|GrpSubmit|temporarily|try again|queue full", re.IGNORECASE)
_UNREACHABLE = re.compile(r"Unable to contact slurm controller \(connect failure\)|in standby mode")
_UNCLEAR = re.compile(
    r"timed out|Unable to contact|Zero Bytes|Unexpected m|Connection re|Communication",
    re.IGNORECASE,
)
_NO_NODES = re.compile(
    r"node configuration is not|node not available|[Nn]ode count|can not be satisfied"
    r"|More processors requested|nodes are busy"
)


def error_for(reply: Reply, cluster: Cluster, wants: Resources) -> Exception:
    """Return the error for a submission that gave no id."""
    errors = _own_lines(reply)
    if _UNREACHABLE.search(errors):
        return SchedulerBusy(reply.complaint)
    if reply.exit_code == 0 or _UNCLEAR.search(errors):
        return SchedulerUnclear(reply.complaint)
    if _FULL.search(errors):
        said = re.sub(SLEEPS, "", reply.complaint).strip()
        return SchedulerBusy(f"Slurm's controller is full (MaxJobCount). {said}".strip())
    if _QUEUED_JOBS.search(errors) and not _OWN_QUEUED_JOBS.search(errors):
        return SchedulerBusy(
            f"{reply.complaint}\nOthers share this limit. If it never clears, the account or QOS "
            "may be closed: choose another, as with --account."
        )
    if _PASSES.search(errors):
        return SchedulerBusy(reply.complaint)
    cure = _cure(errors, cluster, wants)
    return SchedulerError(f"Slurm refused the job:\n{reply.complaint}\n{cure}".strip())


def is_for_queued_jobs(reply: Reply) -> bool:
    return bool(_QUEUED_JOBS.search(_own_lines(reply)))


def is_for_own_queued_jobs(reply: Reply) -> bool:
    return bool(_OWN_QUEUED_JOBS.search(_own_lines(reply)))


def is_for_nodes(reply: Reply) -> bool:
    return bool(reply.exit_code and _NO_NODES.search(reply.stderr))


def takes_none(reply: Reply, cluster: Cluster) -> str:
    """Explain a limit on queued jobs that refuses a user's only job."""
    names = cluster.accounts.names() if cluster.accounts else []
    return (
        f"Slurm refused the job:\n{reply.complaint}\nYou have no other job, so this account or QOS "
        "may submit nothing. Choose another, as with --account."
        + (f" Your accounts: {', '.join(names)}." if names else "")
    )


def _own_lines(reply: Reply) -> str:
    """A site's notice can hold any words, so only sbatch's own lines count."""
    return "\n".join(re.findall(r"^sbatch: .*", reply.stderr, re.MULTILINE))


def _cure(errors: str, cluster: Cluster, wants: Resources) -> str:
    asked, accounts = cluster.options_for(wants), cluster.accounts
    places = cluster.place(wants)
    if (wants.priority or 0) > 0 and "nice" in errors:
        return grid.ONLY_LOWER
    if "Invalid account" in errors and accounts and accounts.names():
        if (account := asked.get("account", "")) and account not in accounts.names():
            return f"You have no account {account!r}. {did_you_mean(account, accounts.names())}"
        return f"Choose another queue, or one of your accounts: {', '.join(accounts.names())}."
    if (
        "Invalid qos" in errors
        and accounts
        and (names := accounts.qos_names(asked.get("account", "")))
    ):
        return f"Your account has these QOS, but a queue may take only some: {', '.join(names)}."
    if "reservation" in errors.lower() and "reservation" in asked:
        return (
            f"The reservation {asked['reservation']!r} comes from SBATCH_RESERVATION or "
            "cluster_options. `scontrol show reservation` lists those that exist."
        )
    if (_NO_NODES.search(errors) or "(gres)" in errors) and places and places[0].nodes:
        return _offer(cluster, places[0])
    for place in places:
        for bound in place.charge.bounds:
            if bound.is_named_in(errors) and bound.forbids(place.demand):
                return f"Here {bound.objection(place.demand)}"
    return "Ask for less, or choose another queue, account or QOS." * bool(
        re.search(r"Max\w+Per|Grp", errors)
    )


def _offer(cluster: Cluster, place: Placement) -> str:
    """Say what a queue's nodes have, and which other queues have nodes that are large enough."""
    sizes = dict.fromkeys(map(_size, sorted(place.nodes, reverse=True)))
    count = plural(sum(map(len, place.nodes.values())), "node")
    others = [name for name in cluster.partitions_for(place) if name != place.partition]
    cure = f"try --queue with one of: {', '.join(others)}" if others else "choose another queue"
    return (
        f"In the queue {place.partition!r} it may use {count}, with {'; or '.join([*sizes][:4])}. "
        f"Ask for no more than that, or {cure}."
    )


def _size(kind: NodeKind) -> str:
    models = [f"{count} of {name}" for name, count in options.gpus_in(kind.gres).items() if name]
    gpus = plural(kind.gpus(), "GPU") + f" ({', '.join(models)})" * bool(models)
    return f"{plural(kind.cpus, 'core')}, {format_size(kind.memory * MIB)} and {gpus}"
