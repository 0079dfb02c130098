"""Which signals the user's options ask each scheduler for."""

import pytest

from swath.backends import signals


def of_slurm(options="", *, has_grace=False, version=(22, 5)):
    return signals.of_slurm(options.split(), has_grace=has_grace, kill_wait=30, version=version)


@pytest.mark.parametrize(
    ("options", "asked", "seconds", "relayed"),
    [
        ("--qos=x", [], None, []),
        ("--signal=B:USR1@120", ["USR1"], 120, []),
        ("--signal sigusr2", ["USR2"], 60, ["USR2"]),
        ("--signal=R:10@5", ["USR1"], 5, ["USR1"]),
        ("--signal=INT --signal=RB:34@9", ["34"], 9, []),
        ("--signal=KILL", [], 60, []),
        ("--signal=$(reboot)", [], None, []),
    ],
)
def test_slurms_signal_option(options, asked, seconds, relayed):
    found = of_slurm(options)
    assert ([*found.asked], found.warning_seconds, [*found.relayed]) == (asked, seconds, relayed)
    assert bool(found.relay) == bool(relayed)


def test_a_step_is_started_only_for_a_grace_time_and_where_it_is_in_no_others_way():
    assert of_slurm(has_grace=True).relayed == ["TERM"]
    assert not of_slurm(has_grace=True, version=(21, 8)).relay


@pytest.mark.parametrize(
    ("options", "ignored"),
    [("", ["USR1", "USR2"]), ("-l s_rt=60,h_rt=90", ["USR2"]), ("-notify", [])],
)
def test_tasks_ignore_those_of_grid_engines_notices_that_nobody_asked_for(options, ignored):
    assert signals.of_grid_engine(options.split()).unasked == ignored


def test_lsfs_warning_is_no_order_to_stop():
    assert "USR2" in signals.of_lsf([]).stops
    found = signals.of_lsf(["-wa", "USR2", "-wt", "1:05"])
    assert (found.asked, found.warning_seconds) == (["USR2"], 3900)
    assert "USR2" not in (*found.stops, *found.unasked)
