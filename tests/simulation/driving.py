"""Sets up the real driver in the simulated world, and checks its state whenever it sleeps."""

from collections import Counter
from contextlib import ExitStack, closing
from functools import cache

from swath.driver.context import Context
from swath.driver.loop import Driver
from swath.model.policy import Policy
from swath.sites.base import Site
from swath.sites.bucket import BucketSite, LocalBucketSite
from swath.sites.transfer import TransferSite
from swath.store import journal, leases
from swath.store.index import Index

_NO_SUCH_PID = 2**30
_LONGEST_SECONDS = 100_000


def site_of(settings, backend, store, lifetime, say):
    limits, policy = backend.limits(), Policy()
    if limits.machine:
        settings, policy = settings.replace(poll=None), policy.without_queue()
    kind = TransferSite if limits.transfers else Site
    if store.cache:
        kind = LocalBucketSite if limits.machine else BucketSite
    return kind(settings, backend, limits, store, "/", {}, lifetime, say, policy)


def claim(world, site, *, adopt):
    host = "login1" if site.limits.machine else world.random.choice(["login1", "login2"])
    world.tell("a driver starts on", host)
    salt, now = world.random.getrandbits(32), site.clock.time()
    own = journal.Claim(journal.VERSION, now, host, _NO_SUCH_PID, salt, "", "", "")
    return leases.claim_run(
        site.store, "work", own, site.clock, site.say, adopt=adopt, exclusive=True
    )


def drive(world, site, source):
    lease = claim(world, site, adopt=True)
    context = Context(site, lease)
    checked_at = -1

    def look_in():
        nonlocal checked_at
        assert world.now < _LONGEST_SECONDS, "the run does not end"
        if world.strikes("ctrl-c"):
            driver.interrupt()
        if checked_at != len(world.story):
            checked_at = len(world.story)
            _check_places(context.plan)

    with ExitStack() as stack:

        @cache
        def earlier():
            index = Index(site.store, context.outputs, ":memory:", lease.run)
            return stack.enter_context(closing(index))

        driver = Driver(context, source, earlier)
        site.clock.on_sleep = look_in
        return driver.run()


def _check_places(plan):
    ledger = plan.ledger
    waiting = Counter(task for lane in ledger.lanes.values() for task in lane)
    holders = Counter()
    for task in range(len(ledger)):
        holder = ledger.holder(task)
        places = waiting[task] + bool(holder) + ledger.is_done(task)
        assert places == 1 or (not places and not ledger.shape(task)), (
            f"{task} is in {places} places"
        )
        assert not holder or (holder.live and task in holder.tasks), f"a dead element has {task}"
        holders[holder] += 1
    for array in plan.arrays.values():
        assert all(element.held == holders[element] for element in array.elements)
