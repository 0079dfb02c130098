"""When an element that the scheduler no longer calls running counts as dead."""

import pytest

from swath.formats.causes import Cause
from swath.formats.log import ElementStart
from swath.model.jobs import ElementState, Phase
from swath.model.policy import Policy
from swath.model.resources import Resources
from swath.state.arrays import Array

LAG = 120
PENDING = ElementState(Phase.PENDING)


def element_heard_at(now, pulse_seconds=60):
    array = Array(1, "p", Resources(), 1, None, False, 0, job="7", pulse_seconds=pulse_seconds)
    (element,) = array.with_groups([[0]]).elements
    element.begin(ElementStart(0, "node", "7"), now)
    return element


@pytest.mark.parametrize(
    ("state", "pulse_seconds", "dead_at"),
    [
        (ElementState(Phase.ENDED), 60, 301 + LAG),
        (ElementState(Phase.ENDED, cause=Cause.LOST, host_failed=True), 60, 301),
        (ElementState(Phase.PENDING, requeued=True), 60, 301),
        (ElementState(Phase.UNREACHABLE), 60, 240 + LAG),
        (ElementState(Phase.UNREACHABLE), None, 300 + 1200 + LAG),
    ],
)
def test_the_wait_for_its_records_depends_on_what_the_scheduler_knows(
    state, pulse_seconds, dead_at
):
    element = element_heard_at(0, pulse_seconds)
    element.observe(state, 300, lags=False)
    assert element.dead_at(Policy(), LAG) == dead_at


def test_one_that_has_started_is_believed_requeued_only_after_two_answers():
    element = element_heard_at(0)
    for asked_at, state in ((5, PENDING), (20, ElementState(Phase.RUNNING)), (40, PENDING)):
        element.observe(state, asked_at, lags=False)
        assert element.gone_since is None
    element.observe(PENDING, 50, lags=False)
    assert (element.state.phase, element.state.cause) == (Phase.BLOCKED, Cause.LOST)
