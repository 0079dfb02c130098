"""Elements that wait for more tasks: what that saves, what it must not cost, and its races."""

import itertools
import math

import pytest

from swath.formats.notices import MORE
from swath.model.jobs import Limits, Machine, QueueTimes
from swath.state.entries import Intent
from swath.state.run import RunState
from swath.store.journal import Journal
from swath.store.notices import NoticeBoard
from tests.simulation.cluster import Traits
from tests.simulation.hosts import Defect, Flaw
from tests.simulation.qos import Qos
from tests.simulation.scenario import FAULTS, Scenario
from tests.simulation.test_stories import GB, SITE, causes, chores, trial
from tests.simulation.trial import Trial
from tests.simulation.work import Chore
from tests.simulation.world import Killed


def rounds(count, width, seconds=1.0):
    """Each task comes once the one before it in its lane has succeeded."""
    work = chores(count * width, seconds)
    for chore, follower in zip(work, work[width:], strict=False):
        chore.follower = follower
    return work


def arriving(*times):
    return [Chore(f"a{n}", "a", 1, arrives_at=at) for n, at in enumerate(times)]


def ended_at(work):
    return max(chore.successes[0].at for chore in work)


def test_later_rounds_skip_the_queue_and_all_leave_at_the_end():
    work = rounds(20, 8)
    done = trial(work, {"slots": 50}, linger="1h").run()
    assert (done.summary.submissions, done.referee.hand_overs) == (1, 19 * 8)
    assert {element.state.words for element in done.cluster.jobs["1"].elements} == {"COMPLETED"}
    assert done.world.now < ended_at(work) + 10


def test_nothing_lingers_unless_it_is_asked_to():
    done = trial(rounds(3, 2)).run()
    assert done.summary.submissions >= 3 and not done.referee.hand_overs


@pytest.mark.parametrize(("memory", "submissions"), [("1G", 1), ("2G", 2)])
def test_a_later_step_skips_the_queue_only_with_the_same_request(memory, submissions):
    first, second = Chore("a0", "a", 1), Chore("b0", "b", 1)
    first.follower = second
    processes = {"a": {"memory": "1G", "time": "1m"}, "b": {"memory": memory, "time": "5m"}}
    done = Trial(Scenario([first, second], Traits(SITE), {"linger": "1m"}, processes)).run()
    assert done.summary.submissions == submissions


def test_many_long_tasks_do_not_wait_for_a_few_elements():
    work = [Chore("a0", "a", 100), *(Chore(f"a{n}", "a", 100, 150) for n in range(1, 31))]
    done = trial(work, {"slots": 50}, linger="1h").run()
    assert done.referee.hand_overs == 1 and ended_at(work) < 300


@pytest.mark.parametrize(
    ("traits", "run"),
    [
        (Traits(SITE), {"max_jobs": 2}),
        (Traits(SITE), {"max_running": 2}),
        (Traits(Limits(1000, jobs=2)), {}),
        (Traits(SITE, slots=2, hosts=1), {}),
        (Traits(Limits(1000, machine=Machine(2, 16 * GB)), slots=math.inf, hosts=1), {}),
    ],
    ids=["max_jobs", "max_running", "the site's cap", "a full cluster", "cores"],
)
@pytest.mark.parametrize("pools", [1, 2])
def test_idle_elements_make_room_for_another_request(traits, run, pools):
    work = [*chores(2), *(Chore(f"b{n}", "b", 1, arrives_at=50) for n in range(2))]
    scenario = Scenario(work, traits, run | {"linger": "1h"}, {"a": {}, "b": {"memory": "1G"}})
    scenario.second = traits if pools == 2 else None
    Trial(scenario).run()
    assert ended_at(work) < 100


@pytest.mark.parametrize("withdraws", [True, False])
def test_idle_elements_do_not_keep_their_own_array_pending(withdraws):
    work = chores(8)
    traits = Traits(Limits(1000, withdraws=withdraws), slots=2, hosts=1)
    done = Trial(Scenario(work, traits, {"linger": "1h"})).run()
    assert ended_at(work) < 100 and bool(done.referee.hand_overs) == withdraws


@pytest.mark.parametrize("time", [None, "100s"])
def test_no_task_is_cut_short_by_the_time_that_earlier_ones_took(time):
    work = rounds(30, 1, seconds=90)
    traits = Traits(Limits(1000, queues={None: QueueTimes(600, 600)}))
    done = Trial(Scenario(work, traits, {"linger": "1m", "time": time})).run()
    assert {chore.runs for chore in work} == {1} and 5 <= done.summary.submissions <= 10


def test_a_task_that_meets_a_limit_which_nobody_knew_runs_again_at_no_cost():
    work = rounds(10, 1, seconds=250)
    done = trial(work, {"qos": Qos(time=600, is_readable=False)}, linger="1m").run()
    assert not causes(done) and max(chore.runs for chore in work) == 2


def test_a_bad_host_is_handed_nothing_more():
    work = rounds(40, 6)
    traits = {"slots": 6, "defects": (Defect(Flaw.FAILS_TASKS, since=10),)}
    done = trial(work, traits, linger="1h", retries=1).run()
    assert not causes(done) and sum(len(chore.spoilt) for chore in work) < 20


def test_an_element_leaves_by_itself_once_its_driver_is_dead():
    done = trial(arriving(0, 10_000), linger="10h")
    done.world.after(500, lambda: setattr(done.commands.lifetime, "_dead", True))
    with pytest.raises(Killed):
        done.drive()
    assert done.cluster.alive
    done.world.run_for(60)
    assert not done.cluster.alive


def tasks_that_come_as_the_wait_runs_out():
    """Yield trials in which the second task comes just before, at and after the first's end."""
    for seed, at in itertools.product(range(8), [19, 21, 21.1, 22, 24]):
        work = arriving(0, at)
        yield (
            Trial(Scenario(work, Traits(SITE, lag_seconds=5), {"linger": "20s"}), seed).run(),
            work,
        )


def test_a_task_that_is_handed_to_an_element_as_it_leaves_runs_once(monkeypatch):
    too_late, take_back = [], RunState._did_not_go_on

    def count(self, writer, now):
        too_late.append(writer in self._successors)
        take_back(self, writer, now)

    monkeypatch.setattr(RunState, "_did_not_go_on", count)
    submissions = set()
    for done, work in tasks_that_come_as_the_wait_runs_out():
        assert [chore.runs for chore in work] == [1, 1] and not done.summary.retries
        assert ended_at(work) < 45
        submissions.add(done.summary.submissions)
    assert submissions == {1, 2} and any(too_late)


@pytest.mark.parametrize("point", ["before the journal", "before the notice", "after the notice"])
@pytest.mark.parametrize("seed", range(4))
def test_a_driver_that_dies_in_a_hand_over_has_each_task_run_once(point, seed, monkeypatch):
    work = [*arriving(0, 0), Chore("a2", "a", 700, 10), Chore("a3", "a", 700, 10)]
    done = Trial(Scenario(work, Traits(SITE), {"linger": "1h"}), seed)
    owner, name = (Journal, "add") if point == "before the journal" else (NoticeBoard, "post")
    write = getattr(owner, name)

    def die(self, what, **options):
        is_hand_over = isinstance(what, Intent) and what.places
        is_hand_over = what[0].kind == MORE if owner is NoticeBoard else is_hand_over
        if not is_hand_over or point == "after the notice":
            write(self, what, **options)
        if is_hand_over:
            monkeypatch.setattr(owner, name, write)
            done.commands.lifetime.kill()

    monkeypatch.setattr(owner, name, die)
    done.run()
    assert getattr(owner, name) is write and {chore.runs for chore in work} == {1}
    assert done.summary.submissions == (point != "after the notice")


def under_every_fault(seed):
    traits = Traits(SITE, slots=6, lag_seconds=seed % 3 * 2, startup_seconds=0.5)
    run = {"linger": ("2s", "1m")[seed % 2], "retries": 1, "max_jobs": 5}
    chances = {fault: chance / 3 for fault, chance in FAULTS.items()}
    return Trial(Scenario(rounds(8, 3), traits, run, chances=chances, most_faults=2), seed).run()


def test_rounds_keep_every_promise_under_every_fault():
    assert sum(under_every_fault(seed).referee.hand_overs for seed in range(30)) > 200


def test_taking_tasks_back_before_their_element_has_declined_is_caught(monkeypatch):
    hand_over = RunState.hand_over

    def give_up_at_once(self, array):
        hand_over(self, array)
        self.retire(array.elements if array.places else ())

    monkeypatch.setattr(RunState, "hand_over", give_up_at_once)
    with pytest.raises(AssertionError, match="both handed over and submitted"):
        list(tasks_that_come_as_the_wait_runs_out())
