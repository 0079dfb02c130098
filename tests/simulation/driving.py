"""Sets up the real driver in the simulated world, and checks its state whenever it sleeps."""

from collections import Counter
from contextlib import ExitStack, closing
from functools import cache

from swath.driver.loop import Driver
from swath.model.policy import Policy
from swath.sites.base import Site
from swath.sites.bucket import BucketSite, LocalBucketSite
from swath.sites.transfer import TransferSite
from swath.state import entries
from swath.state import tasks as table
from swath.state.tasks import OPEN, TaskState
from swath.store import journal, leases
from swath.store.history import History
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
    site = kind(settings, backend, limits, store, "/", {}, lifetime, say, policy)
    site.pools = {"": site}
    return site


def claim(world, site, *, adopt):
    host = site.clock.host
    world.tell("a driver starts on", host)
    salt, now = world.random.getrandbits(32), site.clock.time()
    own = entries.Claim(journal.VERSION, now, host, _NO_SUCH_PID, salt, "", "", "")
    return leases.claim_run(
        site.store, "work", own, site.clock, site.say, adopt=adopt, exclusive=True
    )


def drive(world, site, source, *, checks_each_step=True, **other_sites):
    """Run one driver. Each of `other_sites` gets a pool of that name."""
    lease = claim(world, site, adopt=True)
    checked_at, replay_at = -1, 1

    def look_in():
        nonlocal checked_at
        assert world.now < _LONGEST_SECONDS, "the run does not end"
        if world.strikes("ctrl-c"):
            driver.interrupt()
        if checks_each_step and checked_at != len(world.story):
            checked_at = len(world.story)
            _check_places(driver.state)

    def replay_now_and_then():
        """The driver first catches up with the store. It would hide faults if it always did."""
        nonlocal replay_at
        if checks_each_step and len(world.story) - began_at >= replay_at:
            replay_at = 2 * (len(world.story) - began_at) + world.random.randrange(10)
            driver.state.read(lease.logs.read_to_end())
            driver._results.pass_on()
            lease.journal.add(entries.Beat(site.clock.time()))  # or it would be taken for dead
            lease.journal.flush(sync=True)
            _check_replay(driver.state, History(site.store, lease.run, 0))
            site.clock.wake()

    with ExitStack() as stack:
        stack.callback(site.clock.exit)

        @cache
        def open_index():
            index = Index(site.store, lease.outputs, ":memory:", lease.run)
            return stack.enter_context(closing(index))

        driver = Driver({"": site, **other_sites}, lease, source, open_index)
        began_at = len(world.story)
        site.clock.on_sleep, driver.after_step = look_in, replay_now_and_then
        summary = driver.run()
        if driver.state.end:
            history = History(site.store, lease.run, 0)
            _check_replay(driver.state, history)
            assert history.run_state.retries == summary.retries, "a replay counts other retries"
        return summary


def _check_replay(live, history):
    replayed = history.run_state
    assert len(replayed.tasks) == len(live.tasks), "a replay has other tasks"
    if live.end:  # the counts outlive the pages
        assert replayed.tasks.by_process() == live.tasks.by_process(), "a replay has other counts"
    for task in range(len(live.tasks)):
        ours, theirs = (_standing(state, task) for state in (live, replayed))
        element = live.tasks.holder(task)
        if task // table.PAGE_SIZE not in live.tasks.pages:
            assert theirs[0] not in OPEN, f"a replay has {theirs} for the dropped task {task}"
        elif ours == theirs:
            continue
        elif element and element.executions > 1:
            # Two executions may write to two logs, and no clock says which spoke last.
            assert theirs[0] in OPEN and ours[1:] == theirs[1:], f"a replay differs on task {task}"
        elif not live.end and any(ended.result.cause for ended, _ in live.unjudged.get(task, ())):
            # Its source has yet to give it, and say how many retries it has by now.
            assert theirs[0] in (TaskState.WAITING, TaskState.FAILED), f"a replay differs on {task}"
        else:
            raise AssertionError(f"a replay has {theirs} for task {task}, and the driver {ours}")


def _standing(state, task):
    holder = state.tasks.holder(task)
    place = holder and (holder.array.number, holder.index)
    return state.tasks.state(task), place, state.tasks.retry_state(task)


def _check_places(state):
    tasks = state.tasks
    waiting = Counter(task for queue in tasks.queues.values() for task in queue)
    holders, counts = Counter(), Counter()
    for task in range(len(tasks)):
        holder = tasks.holder(task)
        places = waiting[task] + bool(holder) + (tasks.state(task) not in OPEN)
        is_parked = not tasks.shape(task) or task in state.unjudged or task in state.hosts.doubted
        assert places == 1 or (not places and is_parked), f"{task} is in {places} places"
        assert not holder or (holder.live and task in holder.tasks), f"a dead element has {task}"
        holders[holder] += 1
        counts[tasks.state(task)] += 1
    kept = sum(tasks.by_process().values(), Counter())
    dropped = len(tasks) - sum(len(page.states) for page in tasks.pages.values())
    counts[TaskState.DONE] -= dropped  # as which they all read
    assert kept >= counts and kept.total() == len(tasks), "the counts are wrong"
    assert all(kept[state] == counts[state] for state in OPEN), "the counts are wrong"
    for array in state.arrays.values():
        assert all(element.held == holders[element] for element in array.elements)
