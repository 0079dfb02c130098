"""If an edit changes what a task would give, it changes the task's key."""

import os
import tempfile
from random import Random

import pytest

from tests.support.random_projects import (
    ROADS,
    SOURCES,
    in_another_process,
    make_call,
    only_task,
    random_strand,
    write_project,
)

SEEDS = int(os.environ.get("SWATH_TEST_SEEDS", 60))


def key_and_result(strands):
    write_project(strands)
    key, program, task = in_another_process(only_task)
    return key, in_another_process(make_call, program, task, tempfile.mkdtemp())


@pytest.mark.parametrize("seed", range(SEEDS))
def test_another_result_has_another_key_and_the_same_project_the_same(here, seed):
    random = Random(seed)
    strands = [random_strand(random) for _ in range(random.randint(1, 3))]
    # Each source and each road has its turn at the edit.
    edited = strands[0]._replace(source=list(SOURCES)[seed % len(SOURCES)])
    edited.roads.insert(random.randint(0, len(edited.roads)), list(ROADS)[seed % len(ROADS)])
    key, result = key_and_result([edited, *strands[1:]])
    assert in_another_process(only_task)[0] == key, strands
    new_key, new_result = key_and_result([edited._replace(number=101), *strands[1:]])
    assert new_result != result, edited
    assert new_key != key, edited
