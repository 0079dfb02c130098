"""A pack of tasks that each fit is never too much for a site, on each of tests/support/sites."""

import pytest

from tests.support import sites

pytestmark = pytest.mark.on(*sites.NAMES)


def test_a_pack_that_no_node_holds_is_cut_down(site):
    done = site.map("--pack", "40", "--count", "40", "echo {} $SWATH_ATTEMPT")
    assert done.lines == [f"{n} 1" for n in range(40)]
    assert not site.queued()
