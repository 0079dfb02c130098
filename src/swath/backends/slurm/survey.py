"""This module asks a cluster for its rules, as seldom as it can."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from threading import Thread

from msgspec import structs

from swath.backends.slurm import accounts
from swath.backends.slurm.cluster import Cluster
from swath.backends.slurm.nodes import Nodes
from swath.model.errors import SchedulerBusy, SchedulerError
from swath.transport.shell import Command, Transport

# Sites tell their users to export these, and an option overrules them.
USERS_DEFAULTS = {f"SBATCH_{name.upper()}": name for name in ("account", "qos", "reservation")}
_WHO_CALLS = "id -un; " + "; ".join(f'printf "%s\\n" "${name}"' for name in USERS_DEFAULTS)
_CONTROLLER_SECONDS = 20.0
_DATABASE_SECONDS = 4.0
_LONGEST_PAUSE_SECONDS = 1800.0


class Survey:
    """A survey keeps the latest `cluster`. What cannot be read stays unknown, and is no error."""

    def __init__(
        self, cluster: Cluster, transport: Transport, query: Callable[..., Command]
    ) -> None:
        """`query` makes a command of its words."""
        self.cluster = cluster
        self._transport = transport
        self._query = query
        self._user = ""
        self._tables: dict[str, str] = {}  # of the database
        self._pause_seconds = 2.0
        self._nodes_at = self._accounts_at = -math.inf

    @property
    def is_complete(self) -> bool:
        return len(self._tables) == 2

    def read_nodes(self, unless_within: float = math.inf) -> Nodes:
        """Read them once, or again if that was longer ago than these seconds."""
        if _is_due(self._nodes_at, unless_within):
            listing = self._try("scontrol", "--all", "--oneliner", "show", "nodes")
            if listing is not None:
                self.cluster = structs.replace(self.cluster, nodes=Nodes(listing))
            self._nodes_at = time.monotonic()
        return self.cluster.nodes

    def read_all(self, unless_within: float = math.inf) -> Cluster:
        """Read the nodes once, and the accounts again if that was longer ago than these seconds."""
        self.read_nodes()
        config = self.cluster.config
        has_accounts = "slurmdbd" in config.get("AccountingStorageType", "")
        if has_accounts and _is_due(self._accounts_at, unless_within):
            if not self._user:
                self._read_caller()
            if self._user and "limits" in config.get("AccountingStorageEnforce", ""):
                self._read_accounts()
            self._accounts_at = time.monotonic()
            self._pause_seconds = min(4 * self._pause_seconds, _LONGEST_PAUSE_SECONDS)
        return self.cluster

    def refresh(self) -> Cluster:
        """Read the accounts again, ever more rarely, since a job may wait for days."""
        return self.read_all(self._pause_seconds)

    def _read_caller(self) -> None:
        """Ask where the commands run, which may be a login node far away."""
        lines = (
            self._output(Command(["sh", "-c", _WHO_CALLS], repeatable=True)) or ""
        ).splitlines()
        if len(lines) == 1 + len(USERS_DEFAULTS):
            self._user, *values = lines
            given = zip(USERS_DEFAULTS.values(), values, strict=True)
            defaults = {name: value for name, value in given if value}
            self.cluster = structs.replace(self.cluster, defaults=defaults)

    def _read_accounts(self) -> None:
        user, cluster = self._user, self.cluster.config.get("ClusterName", "")
        listing = self._try(
            "scontrol", "--oneliner", "show", "assoc_mgr", "flags=assoc,qos", f"users={user}"
        )
        if listing is None:
            return
        if not self.is_complete:
            columns = accounts.QOS_COLUMNS[: None if self.cluster.version >= (21, 8) else -1]
            # Side by side, as each takes a third of a second, and all its time if slurmdbd hangs.
            other = Thread(target=self._read_table, args=(columns, "qos"), daemon=True)
            with suppress(RuntimeError):  # at the limit on threads
                other.start()
            self._read_table(
                accounts.ASSOCIATION_COLUMNS, "assoc", f"user={user}", f"cluster={cluster}"
            )
            if other.is_alive():
                other.join()
        found = accounts.Accounts(user, listing, self._tables.get("assoc"), self._tables.get("qos"))
        self.cluster = structs.replace(self.cluster, accounts=found)

    def _read_table(self, columns: tuple[str, ...], name: str, *filters: str) -> None:
        words = ("--noheader", "--parsable2", "show", name, *filters, f"format={','.join(columns)}")
        if (table := self._try("sacctmgr", *words, seconds=_DATABASE_SECONDS)) is not None:
            self._tables[name] = table

    def _try(self, *words: str, seconds: float = _CONTROLLER_SECONDS) -> str | None:
        return self._output(structs.replace(self._query(*words), most_seconds=seconds))

    def _output(self, command: Command) -> str | None:
        try:
            reply = self._transport.run(command)
        except (SchedulerBusy, SchedulerError):
            return None
        return None if reply.exit_code else reply.stdout


def _is_due(read_at: float, seconds: float) -> bool:
    return read_at == -math.inf or time.monotonic() - read_at > seconds
