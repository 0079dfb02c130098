import os
import time

import pytest

from swath.model.errors import StoreError, SwathError
from swath.state import entries
from swath.store import journal, leases
from swath.store.cleaning import Cleaning
from swath.store.layout import RunName, Store
from swath.store.volumes.folder import Folder

NO_SUCH_PID = 2**30


class Clock:
    def __init__(self):
        self.slept = self.stalled = 0.0
        self.meanwhile = lambda: None
        self._began = time.time()

    def time(self):
        return self._began + self.now()

    def now(self):
        return self.slept + self.stalled

    def sleep(self, seconds):
        self.slept += seconds
        self.meanwhile()


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def claim(tmp_path, clock):
    def claim(host="here", pid=NO_SUCH_PID, backend="slurm", volume=None, age=0):
        salt = int.from_bytes(os.urandom(4))
        entry = entries.Claim(journal.VERSION, clock.time() - age, host, pid, salt, backend, "", "")
        store = Store(volume or Folder(str(tmp_path)))
        return leases.claim_run(store, "work", entry, clock, print, adopt=True, exclusive=True)

    return claim


def test_a_dead_driver_on_this_host_is_replaced_at_once(claim, clock):
    first, second = claim(), claim()
    assert (second.run, second.number, second.salt, clock.slept) == (first.run, 2, first.salt, 0)


def test_a_live_driver_is_named(claim):
    claim(pid=os.getpid())
    with pytest.raises(SwathError, match=f"pid {os.getpid()} on here"):
        claim()


def test_a_process_that_only_has_the_same_number_is_not_the_driver(claim):
    claim(pid=os.getpid(), age=10**6)
    assert claim().number == 2


@pytest.mark.parametrize("behind", [200, 10**5, -(10**5)])
def test_a_beating_driver_on_another_host_is_named_whatever_its_clock_says(claim, clock, behind):
    first = claim(host="there", pid=42, age=behind)
    clock.meanwhile = lambda: clock.slept % 5 or first.journal.beat(clock.time() - behind)
    with pytest.raises(SwathError, match="pid 42 on there"):
        claim()


def test_a_stall_of_the_store_is_no_silence_of_the_driver(claim, clock, tmp_path):
    class Stalling(Folder):
        def size(self, path):
            clock.stalled = 1000.0 * (clock.slept >= 1)
            return super().size(path)

        def age(self, path):
            return clock.stalled

    first = claim(host="there", pid=42)
    clock.meanwhile = lambda: clock.slept % 5 or first.journal.beat(clock.time())
    with pytest.raises(SwathError, match="pid 42 on there"):
        claim(volume=Stalling(str(tmp_path)))


def test_a_silent_driver_on_another_host_is_replaced_and_finds_out(claim, clock):
    frozen = claim(host="there")
    assert claim().number == 2
    assert clock.slept == 30
    with pytest.raises(leases.Replaced):
        frozen.confirm()


def test_an_ended_run_is_not_taken_over(claim, clock):
    first = claim()
    first.journal.end(entries.End(clock.time(), "finished"))
    first.journal.beat(clock.time())
    assert claim().run == RunName("work", 2)


def test_a_removed_runs_name_returns_only_when_no_host_remembers_it(claim, clock, tmp_path):
    class Lagging(Folder):
        lag_seconds = 120.0

    def run_and_clean():
        lease = claim(volume=Lagging(str(tmp_path)))
        lease.store.id  # noqa: B018 - it marks the folder as a store
        lease.journal.end(entries.End(clock.time(), "finished"))
        Cleaning(lease.store, [lease.run], clock.time()).carry_out()
        return lease.run.serial

    assert [run_and_clean() for _ in range(3)] == [1, 2, 3]
    (note,) = tmp_path.glob("removed-*")
    os.utime(note, (time.time() - 200,) * 2)
    assert run_and_clean() == 1


def test_a_stale_listing_cannot_give_two_drivers_one_run(claim, clock, tmp_path):
    class Stale(Folder):
        def list(self, folder):
            return super().list(folder) if clock.slept > 3 else []

    claim(pid=os.getpid())
    with pytest.raises(SwathError, match="is live"):
        claim(volume=Stale(str(tmp_path)))


def test_jobs_on_another_scheduler_are_not_forgotten(claim):
    claim(backend="pbs")
    with pytest.raises(SwathError, match="--on pbs"):
        claim()


def test_a_journal_of_a_later_format_asks_for_an_upgrade(claim, monkeypatch):
    claim()
    monkeypatch.setattr(journal, "VERSION", 0)
    with pytest.raises(StoreError, match="Upgrade swath"):
        claim()


def test_a_torn_step_is_left_out_whole(claim, tmp_path):
    lease = claim()
    for array in (1, 2):
        lease.journal.add(entries.Accepted(array, "job"))
        lease.journal.add(entries.Withdrawing(array))
        lease.journal.flush()
    path = lease.run.journal(1)
    os.truncate(tmp_path / path, (tmp_path / path).stat().st_size - 1)
    found = [entry for entry, _ in journal.read(lease.store.volume, path)]
    assert found[1:] == [entries.Accepted(1, "job"), entries.Withdrawing(1)]
