"""A stand-in for OpenPBS, or the real one: see tests/support/standins/visits.py."""

from tests.support.standins import visits
from tests.support.standins.pbs import Pbs


def visit(home):
    if visits.is_real("pbs"):
        return visits.real("pbs", home, _queued, "qdel", "max_array_size")
    return visits.stand_in("pbs", Pbs, home)


def _queued():
    return visits.output_of("qselect", "-u", "tester").split()
