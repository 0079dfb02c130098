"""What repeated losses cost, and what a summary says of the hosts on which tasks failed."""

from collections import Counter

import pytest

from swath.formats.causes import Cause
from swath.model.jobs import Limits
from swath.report.ending import describe_ending
from swath.report.text import where_failures_lie
from tests.simulation.cluster import Traits
from tests.simulation.scenario import Scenario
from tests.simulation.trial import Trial
from tests.simulation.work import Chore


@pytest.mark.parametrize(("retries", "cause", "runs"), [(0, Cause.LOST, 6), (3, None, 7)])
def test_a_sixth_loss_costs_a_retry(retries, cause, runs):
    chore = Chore("a0", "a", 10_000)
    site, processes = Traits(Limits(1000)), {"a": {"retries": retries}}
    trial = Trial(Scenario([chore], site, processes=processes))

    def preempt():
        (element,) = trial.cluster.alive
        trial.cluster.end(element, "PREEMPTED", Cause.LOST)

    for turn in range(1, 7):
        trial.world.after(500 * turn, preempt)
    trial.run()
    assert (trial.source.outcomes[chore].result.cause, chore.runs) == (cause, runs)


def test_a_summary_names_the_host_that_had_all_failures():
    chores = [Chore(f"a{n}", "a", 1, exits_until=n < 3) for n in range(6)]
    site = Traits(Limits(1000), slots=6, hosts=2)
    summary = Trial(Scenario(chores, site, processes={"a": {"group": 1}})).run().summary
    assert "All 3 failures were on main-node00, one of 2 hosts." in describe_ending(summary, [])


@pytest.mark.parametrize(
    ("failed_on", "hosts"), [({"a": 9}, 1), ({"a": 2}, 3), ({"a": 5, "b": 4}, 3), ({"": 9}, 3)]
)
def test_no_host_is_named_if_it_is_alone_or_failures_are_few_or_spread(failed_on, hosts):
    assert not where_failures_lie(Counter(failed_on), hosts)
