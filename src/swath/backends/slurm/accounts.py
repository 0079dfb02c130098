"""This module reads the limits of accounts and QOS, and says which of them bind a job.

They come from the controller (`scontrol show assoc_mgr`), which answers also while the database is
down. Only the database (`sacctmgr`) shows a user's default QOS, a QOS's flags, and the limits for
each user of a QOS that nobody has used yet.
"""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from swath.backends.slurm import options
from swath.backends.slurm.bounds import MEANINGS, Bound, Measure, Owner

ASSOCIATION_COLUMNS = ("Account", "Partition", "DefaultQOS", "QOS")
QOS_COLUMNS = (
    *(
        "Name",
        "Flags",
        "GraceTime",
        "UsageFactor",
        "MaxTRESPU",
        "MaxTRESPA",
        "MaxJobsPU",
        "MaxJobsPA",
    ),
    *("MaxSubmitJobsPU", "MaxSubmitJobsPA"),
    "LimitFactor",  # last, since releases before 21.08 lack it
)
OTHER_QUEUE = "choose another queue"
_MOST_CHOICES = 8
_FIELD = re.compile(r"\b(\w+)=(?!\{)([^\s}]*)")
_VALUE = re.compile(r"(?:([^=]+)=)?([\d.]+[KMGTP]?)(?:\(([\d.]+)\))?")

Fields = Mapping[str, str]


class Charge(NamedTuple):
    """This is what binds a job that is charged to one account, in one QOS and partition."""

    bounds: list[Bound]
    flags: str = ""  # of its QOS
    certain: bool = True  # or else a part had to be guessed
    grace: str = ""  # its QOS's GraceTime


class Accounts:
    """These are one user's accounts with their parents, and the site's QOS."""

    def __init__(
        self, user: str, controller: str, associations: str | None, qos: str | None
    ) -> None:
        """Take the replies of `scontrol` and `sacctmgr`. None means that there was no answer."""
        self._own: dict[tuple[str, str], Fields] = {}  # by account and partition
        self._parents: dict[str, str] = {}  # lines, as a site may have thousands
        self._qos: dict[str, dict[str, str]] = {}
        self._default = ""
        for line in controller.splitlines():
            if match := re.match(r"QOS=(\S+)\(\d+\) ", line):
                self._qos[match[1].lower()] = _fields(line)
            elif match := re.match(r"ClusterName=\S+ Account=(\S+) UserName=([^\s(]*)", line):
                if not match[2]:
                    self._parents[match[1]] = line
                elif match[2].lower() == user.lower():
                    fields = _fields(line)
                    self._own[match[1], fields.get("Partition", "")] = fields
                    self._default = match[1] if fields.get("DefAssoc") == "Yes" else self._default
        self._complete = associations is not None and qos is not None
        rows = _table(associations, ASSOCIATION_COLUMNS)
        self._choices = {(row["Account"], row["Partition"]): row for row in rows}
        for row in _table(qos, QOS_COLUMNS):
            if "Relative" in row["Flags"]:  # its amounts are percentages
                del row["MaxTRESPU"], row["MaxTRESPA"]
            self._qos[row["Name"].lower()] = row | self._qos.get(row["Name"].lower(), {})

    def names(self) -> list[str]:
        return sorted({account for account, _ in self._own})

    def qos_names(self, account: str) -> list[str]:
        rows = (row for key, row in self._choices.items() if key[0] == (account or self._default))
        return sorted({name for row in rows for name in row["QOS"].split(",") if name})

    def charge(self, account: str, qos: str, partition: str, partitions_qos: str) -> Charge:
        """Apply Slurm's order: the partition's QOS, the job's, and then the account."""
        chosen = account.lower() or self._default
        key = (chosen, partition if (chosen, partition) in self._own else "")
        qos = qos.lower() or self._default_qos(key)
        own = self._qos.get(qos, {})
        flags = own.get("Flags", "")
        order = [
            (partitions_qos.lower(), f"the QOS {partitions_qos!r} of the queue {partition!r}"),
            (qos, f"the QOS {qos!r}"),
        ]
        other_qos = "choose another QOS with --cluster-options=--qos=NAME"
        other_qos += _others(self.qos_names(chosen), qos)
        first: dict[tuple[str, str], Bound] = {}
        for name, words in reversed(order) if "OverPartQOS" in flags else order:
            fields = self._qos.get(name, {})
            owner = Owner(words, OTHER_QUEUE if name == partitions_qos.lower() else other_qos)
            for bound in _bounds(fields, owner, "NoDecay" not in fields.get("Flags", "")):
                first.setdefault((bound.name, bound.resource), bound)
        # A QOS's limit on the jobs of a user or an account replaces the account's own.
        taken = first.keys() | {(re.sub("(?<=Jobs)P[UA]$", "", name), "") for name, _ in first}
        words = f"the account {chosen!r}" if account else f"your default account {chosen!r}"
        factor = own.get("LimitFactor", "")
        inherited = (
            bound._replace(value=bound.value * float(factor))
            if bound.name in ("GrpTRES", "MaxTRESPJ") and re.fullmatch(r"\d+(\.\d+)?", factor)
            else bound
            for bound in self._of_account(self._own.get(key, {}), words)
        )
        bounds = [*first.values(), *(b for b in inherited if (b.name, b.resource) not in taken)]
        if not re.fullmatch(r"(1(\.0*)?)?", own.get("UsageFactor", "")):
            bounds = [b for b in bounds if b.measure not in (Measure.MINUTES, Measure.BUDGET)]
        certain = self._complete and bool(own) and key in self._own
        return Charge(bounds, flags, certain, own.get("GraceTime", ""))

    def _default_qos(self, key: tuple[str, str]) -> str:
        row = self._choices.get(key, {})
        allowed = row.get("QOS", "")
        return row.get("DefaultQOS") or (allowed if allowed and "," not in allowed else "normal")

    def _of_account(self, fields: Fields, words: str) -> Iterator[Bound]:
        """Yield the user's bounds, and those that each account above sets for all its users."""
        name, seen = fields.get("Account", ""), set[str]()
        other = f"choose another account with --account{_others(self.names(), name)}"
        yield from _bounds(fields, Owner(words, other), True)
        while name in self._parents and name not in seen:
            above = _fields(self._parents[name])
            owner = Owner(f"the parent account {name!r}" if seen else words, other)
            yield from (b for b in _bounds(above, owner, True) if b.name.startswith("Grp"))
            seen.add(name)
            name = above.get("ParentAccount", "").partition("(")[0]


def _others(names: list[str], but: str) -> str:
    others = [name for name in names if name != but]
    return f" (you also have {', '.join(others)})" if 0 < len(others) <= _MOST_CHOICES else ""


def _fields(line: str) -> dict[str, str]:
    return dict(reversed(_FIELD.findall(line)))  # a name may come again in a comment


def _table(listing: str | None, columns: tuple[str, ...]) -> list[dict[str, str]]:
    rows = (line.split("|") for line in (listing or "").splitlines())
    whole = (
        row for row in rows if len(row) == len(columns) - ("LimitFactor" in columns[len(row) :])
    )
    return [dict(zip(columns, row, strict=False)) for row in whole]


def _bounds(fields: Fields, owner: Owner, decays: bool) -> Iterator[Bound]:
    """Read values such as 10, 5(3) and cpu=8(2),mem=N(0), where N means no limit."""
    for name in (name for name in MEANINGS if name in fields):
        for match in filter(None, map(_VALUE.fullmatch, fields[name].split(","))):
            if (value := options.amount(match[2])) is not None:
                bound = Bound(name, match[1] or "", value, owner)
                if bound.measure is Measure.BUDGET:
                    used = options.amount(match[3] or "0") or 0
                    bound = bound._replace(used=used, decays=decays)
                yield bound
