"""This module reads what `scontrol` says of the nodes, and tells which of them a job could get."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from swath.backends import grid
from swath.backends.slurm import options

_FIELD = re.compile(
    r"\b(NodeName|NodeHostName|CPUEfctv|CPUTot|ThreadsPerCore|RealMemory|MemSpecLimit|Gres"
    r"|AvailableFeatures|Partitions|State)=(\S*)"
)
_FAILED_PROLOG = re.compile(r" Reason=Prolog[^\[]*\[[^@]*@([^\]]*)")
_OUT_OF_SERVICE = re.compile(r"(?<![A-Z_])(DOWN|DRAIN|FAIL|FUTURE|INVAL)")


class NodeKind(NamedTuple):
    """Nodes of one kind are alike in all that a job can ask for."""

    cpus: int
    memory: int  # MiB
    threads: int = 1  # of each core
    gres: str = ""
    features: str = ""
    partitions: str = ""

    def gpus(self, model: str = "") -> int:
        return options.gpus_in(self.gres).get(model, 0)

    def meets(self, constraint: str) -> bool:
        """Say whether it has the features. A constraint with counts or brackets passes."""
        if not re.fullmatch(r"[\w.-]+(([&,][\w.-]+)*|(\|[\w.-]+)*)", constraint):
            return True
        has = [name in self.features.split(",") for name in re.split("[&,|]", constraint)]
        return any(has) if "|" in constraint else all(has)


class Nodes:
    """These are the nodes that a listing shows. A site may hide some, or all."""

    def __init__(self, listing: str = "") -> None:
        self.by_kind: defaultdict[NodeKind, set[str]] = defaultdict(set)
        self.hosts: dict[str, str] = {}  # by the node's name
        self.out_of_service: set[str] = set()
        self.failed_prologs: dict[str, str] = {}  # the nodes that were drained for one, with when
        for line in listing.splitlines():
            if line.startswith("NodeName="):  # a field's name may come again in a comment
                self._add(fields := dict(reversed(_FIELD.findall(line))))
                if match := _FAILED_PROLOG.search(line):
                    self.failed_prologs[fields["NodeName"]] = match[1]

    def host_of(self, name: str) -> str:
        return self.hosts.get(name, name)

    def names_of(self, hosts: Sequence[str]) -> list[str]:
        """Return the nodes on these hosts, which are given without their domains."""
        by_host = defaultdict(list)
        for name, host in self.hosts.items():
            by_host[host.partition(".")[0]].append(name)
        # A node whose host is registered otherwise may still call itself by the node's name.
        found = (by_host.get(host) or [host] * (host in self.hosts) for host in hosts)
        return sorted({name for names in found for name in names})

    def _add(self, fields: Mapping[str, str]) -> None:
        def number(key: str) -> int:
            return grid.number(fields.get(key)) or 0

        name, host = fields["NodeName"], fields.get("NodeHostName", "")
        # A cloud's node may be registered by its address.
        self.hosts[name] = name if re.fullmatch(r"[\d.]*|.*:.*|\(null\)", host) else host
        kind = NodeKind(
            number("CPUEfctv") or number("CPUTot"),
            number("RealMemory") - number("MemSpecLimit"),
            number("ThreadsPerCore") or 1,
            *(fields.get(key, "") for key in ("Gres", "AvailableFeatures", "Partitions")),
        )
        if kind.cpus:
            self.by_kind[kind].add(name)
        if _OUT_OF_SERVICE.search(fields.get("State", "")):
            self.out_of_service.add(name)
