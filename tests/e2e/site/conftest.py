"""These tests run one at a time on `testbed/site`, a one-node Slurm with accounting."""

import pytest

from tests.support.clusters import site


@pytest.fixture
def cluster(home):
    with site.visit(home) as cluster:
        yield cluster


@pytest.fixture
def user(cluster):
    return cluster.user
