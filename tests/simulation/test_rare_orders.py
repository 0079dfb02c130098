"""Small scenarios that bring together faults which a drawn seed rarely has in the right order.

A seed's story changes with any change of the driver, so no single seed could guard these.
"""

from swath.model.jobs import Limits
from tests.simulation.cluster import Traits
from tests.simulation.qos import Qos
from tests.simulation.scenario import Scenario, Step
from tests.simulation.trial import Trial
from tests.simulation.work import Chore

SITE = Limits(1000, throttles=True, withdraws=True, chains=True)
ONE_RUN = [Step("a")]
CHAIN = [Step("a"), Step("b", after=["a"])]


def holds(chances, steps=(), *, seeds, most_faults=1, count=2, seconds=10, run=(), **traits):
    processes = {step.process: {} for step in steps} or {"a": {}}
    for seed in range(seeds):
        chores = [Chore(f"{name}{n}", name, seconds) for name in processes for n in range(count)]
        site = Traits(SITE, **traits)
        scenario = Scenario(chores, site, dict(run), processes, chances, most_faults, 5)
        scenario.steps = list(steps)
        try:
            Trial(scenario, seed).run()
        except AssertionError as error:
            error.add_note(f"with seed {seed}")
            raise


def test_a_requeued_element_is_heard_out():
    holds({"preemption": 1}, seeds=100, lag_seconds=60, most_faults=2)


def test_a_requeued_element_that_cannot_start_is_heard_out_if_it_was_seen_to_run():
    chances = {"preemption": 1, "element cannot start": 0.5}
    holds(chances, seeds=200, lag_seconds=60, seconds=1, run={"group": 2})


def test_an_element_of_a_slow_submission_is_not_forgotten_when_it_is_requeued():
    chances = {"submission is slow": 1, "preemption": 1, "scheduler is down": 0.3}
    holds(chances | {"element is stuck": 0.3}, seeds=300, seconds=1)


def test_a_requeued_element_of_a_detached_run_is_heard_out():
    holds({"preemption": 1}, ONE_RUN, seeds=100, lag_seconds=60, most_faults=2)


def test_a_requeued_element_of_a_detached_run_that_cannot_start_is_heard_out():
    chances = {"preemption": 1, "element cannot start": 0.5}
    holds(chances, ONE_RUN, seeds=300, lag_seconds=60, seconds=1, run={"group": 2})


def test_one_false_answer_does_not_cost_a_follower_its_dependency():
    holds({"status lies": 1}, CHAIN, seeds=30)


def test_one_false_answer_does_not_lift_max_running_from_a_detached_run():
    settings = {"max_running": 1, "array": 1}
    holds({"status lies": 1}, ONE_RUN, seeds=30, run=settings)


def test_a_cancel_that_was_killed_can_be_repeated():
    holds({"driver dies": 0.3}, ONE_RUN, seeds=300, most_faults=3, seconds=1000)


def test_one_false_answer_does_not_save_a_job_from_a_cancel():
    holds({"status lies": 0.5}, ONE_RUN, seeds=300, seconds=1000)


def test_a_submission_that_hangs_and_then_turns_up_late_is_cancelled_by_ctrl_c():
    holds({"submit hangs": 1, "submission is slow": 1, "ctrl-c": 0.5}, seeds=30, seconds=1000)


def test_a_detached_job_that_turns_up_just_after_it_was_looked_for_gets_its_id():
    holds({"submission is slow": 1}, ONE_RUN, seeds=300, seconds=100)


def test_one_false_answer_does_not_save_the_element_of_a_cancelled_task():
    chances = {"source cancels": 0.1, "status lies": 0.5, "scheduler is down": 0.2}
    holds(chances, seeds=200, count=6, most_faults=2, run={"group": 1, "max_jobs": 2})


def test_rival_watchers_report_the_same_outcomes():
    holds({"preemption": 1}, ONE_RUN, seeds=200, seconds=1000, memory_seconds=0, run={"group": 1})


def test_one_false_answer_does_not_leave_a_stuck_element_of_a_detached_run_behind():
    chances = {"element is stuck": 0.5, "scheduler is down": 0.3, "status lies": 0.3}
    holds(chances, CHAIN, seeds=300, most_faults=2)


def test_one_false_answer_does_not_free_the_room_of_an_element_whose_task_succeeded_elsewhere():
    chances = {"element is doubled": 1, "status lies": 0.2}
    site = {"lag_seconds": 60, "queue_seconds": 300, "run": {"group": 1, "max_jobs": 2}}
    holds(chances, seeds=100, count=6, most_faults=8, seconds=60, **site)


def test_a_limit_is_learnt_though_the_cancel_of_its_blocked_elements_gets_no_reply():
    qos = Qos(cpus=1, is_readable=False, denies=False)
    holds({"reply is lost": 0.5}, seeds=30, most_faults=3, count=8, run={"pack": 2}, qos=qos)
