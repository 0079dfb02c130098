"""A stand-in for OpenPBS, or the real one: see tests/standins/visits.py."""

from tests.standins import visits
from tests.standins.pbs import Pbs


def visit(home):
    if visits.is_real("pbs"):
        return visits.real("pbs", home, _queued, "qdel", "max_array_size")
    return visits.stand_in("pbs", Pbs, home)


def _queued():
    return visits.output_of("qselect", "-u", "tester").split()
