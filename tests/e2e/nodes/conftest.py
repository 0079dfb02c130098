"""These tests run one at a time on the five hosts of `testbed/cluster`."""

import pytest

from tests.support.clusters import nodes


@pytest.fixture
def cluster():
    with nodes.visit() as cluster:
        yield cluster


@pytest.fixture
def user(cluster):
    return cluster.user
