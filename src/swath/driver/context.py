"""What the parts of one driver share."""

from array import array
from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from swath.backends.base import Backend
from swath.driver.clock import Clock
from swath.model.jobs import Limits
from swath.model.settings import Settings
from swath.model.tasks import StoredFiles
from swath.plan.plan import Plan
from swath.plan.policy import Policy
from swath.store.layout import Store
from swath.store.leases import Lease
from swath.store.logs.outputs import OutputReader
from swath.store.logs.reader import Logs
from swath.store.spec_cache import SpecCache

_REPEAT_SECONDS = 600.0


class Site(Struct, frozen=True):
    """Where a run happens. Nothing is written or submitted to make one."""

    settings: Settings
    backend: Backend[Any]
    limits: Limits
    store: Store
    folder: str  # the caller's
    environment: Mapping[str, str]  # the caller's, or that of a login on the host
    clock: Clock
    say: Callable[[str], None]
    policy: Policy
    host_folder: str | None = None

    @property
    def tasks_folder(self) -> str:
        return self.host_folder or self.folder

    @property
    def is_remote(self) -> bool:
        """Whether all that a node gets from this machine must go through the store."""
        return bool(self.store.host or (self.store.bucket and not self.limits.machine))

    @property
    def nodes_see_our_files(self) -> bool:
        return not (self.limits.transfers or self.is_remote)

    def files(self) -> StoredFiles:
        return self.store.files(nodes_see_us=self.nodes_see_our_files)

    def store_lag(self) -> float:
        """How long a runner's record can stay unseen here."""
        return 0.0 if self.limits.machine else self.store.volume.lag_seconds

    def new_plan(self) -> Plan:
        return Plan(self.settings, self.limits, self.policy, self.store_lag, self.clock.now())


class Context:
    def __init__(self, site: Site, lease: Lease) -> None:
        volume = site.store.volume
        self.site = site
        self.lease = lease
        self.journal = lease.journal
        self.clock = site.clock
        self.plan = site.new_plan()
        self.spec_cache = SpecCache(volume)
        self.outputs = OutputReader(volume)
        self.logs = Logs(volume, lease.run, lease.salt, self.outputs)
        self.indices = array("Q")  # by task: its index within its process
        self.checked: dict[int, bool] = {}  # for every array of the run: see `Intent.checked`
        self._said_at: dict[str, float] = {}

    def new_task(self, index: int) -> int:
        self.indices.append(index)
        return self.plan.ledger.new_task()

    def say_now_and_then(self, text: str) -> None:
        """For a condition that lasts, and is met again and again."""
        now = self.clock.now()
        if text not in self._said_at or now - self._said_at[text] > _REPEAT_SECONDS:
            self._said_at[text] = now
            self.site.say(text)
