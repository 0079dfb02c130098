"""Lingering elements on several nodes, which get their tasks through a network filesystem."""

from benchmarks.rounds import search


def test_twenty_rounds_of_eight_calls_are_one_submission(cluster, user):
    assert search(user, "slurm", "10m").submissions == 1
    assert not cluster.queued()
