"""A stand-in for LSF, or a real LSF or OpenLava: see tests/support/standins/visits.py."""

import re

from tests.support.standins import visits
from tests.support.standins.lsf import Lsf


def visit(home):
    if visits.is_real("lsf"):
        return visits.real("lsf", home, _queued, "bkill")
    return visits.stand_in("lsf", Lsf, home)


def _queued():
    return sorted(set(re.findall(r"(?m)^\d+", visits.output_of("bjobs", "-w", "-u", "tester"))))
