"""A stand-in for Torque, or the real one: see tests/support/standins/visits.py."""

from tests.support.standins import visits
from tests.support.standins.torque import Torque


def visit(home):
    if visits.is_real("torque"):
        return visits.real("torque", home, _queued, "qdel", "max_job_array_size")
    return visits.stand_in("torque", Torque, home)


def _queued():
    return visits.output_of("qselect", "-u", "tester", "-s", "EHQRTW").split()
