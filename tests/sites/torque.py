"""A stand-in for Torque, or the real one: see tests/standins/visits.py."""

from tests.standins import visits
from tests.standins.torque import Torque


def visit(home):
    if visits.is_real("torque"):
        return visits.real("torque", home, _queued, "qdel", "max_job_array_size")
    return visits.stand_in("torque", Torque, home)


def _queued():
    return visits.output_of("qselect", "-u", "tester", "-s", "EHQRTW").split()
