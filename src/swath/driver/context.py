"""What the parts of one driver share."""

from array import array

from swath.plan.plan import Plan
from swath.sites.base import Site
from swath.store.leases import Lease
from swath.store.logs.outputs import OutputReader
from swath.store.logs.reader import Logs
from swath.store.spec_cache import SpecCache


class Context:
    def __init__(self, site: Site, lease: Lease) -> None:
        volume = site.store.volume
        self.site = site
        self.lease = lease
        self.journal = lease.journal
        self.clock = site.clock
        self.plan = Plan(site.settings, site.limits, site.policy, site.store_lag, site.clock.now())
        self.spec_cache = SpecCache(volume)
        self.outputs = OutputReader(volume)
        self.logs = Logs(volume, lease.run, lease.salt, self.outputs)
        self.indices = array("Q")  # by task: its index within its process
        self.checked: dict[int, bool] = {}  # for every array of the run: see `Intent.checked`

    def new_task(self, index: int) -> int:
        self.indices.append(index)
        return self.plan.ledger.new_task()
