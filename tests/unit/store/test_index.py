"""The index, on the journal of a real run."""

from contextlib import closing

import pytest

from swath.state import entries
from swath.store import journal
from swath.store.index import Index
from swath.store.layout import RunName, Store
from swath.store.logs.outputs import OutputReader


@pytest.fixture
def ask(user):
    """Give a function that runs `map` on values, and returns its keys and a way to take them."""

    def run(values):
        user.swath("map", "--resume", "--name", "work", "echo", ":::", *values)
        store = Store.at(str(user.folder / ".swath"))
        found = [e for e, _ in journal.read(store.volume, RunName("work", 1).journal(1))]
        keys = b"".join(each.keys for each in found if isinstance(each, entries.Tasks))
        places = [p for each in found if isinstance(each, entries.Tasks) for p in each.places]

        def take(*batches):
            queries = []
            with closing(Index(store, OutputReader(store.volume), ":memory:", None)) as index:
                index._database.set_trace_callback(queries.append)
                results = [each for batch in batches for each in index.take(batch)]
            return results, sum("SELECT" in query for query in queries)

        return [(keys[16 * n : 16 * n + 16], place) for n, place in enumerate(places)], take

    return run


def test_queries_follow_batches_whether_tasks_are_found_moved_or_new(ask):
    tasks, take = ask(map(str, range(300)))
    moved = [(key, place + 1000) for key, place in tasks]
    new = [(key[::-1], place) for key, place in tasks]
    for wanted, successes in ((tasks, 300), (moved, 300), (new, 0)):
        results, queries = take(wanted)
        assert len({each[1].output for each in results if each}) == successes
        assert queries <= 3


def test_equal_tasks_each_get_a_success_of_their_own_until_none_is_left(ask):
    tasks, take = ask(["same"] * 50)
    elsewhere = [(key, place + 1000) for key, place in tasks]
    results, _ = take(tasks[:40:2], elsewhere[:1], elsewhere[1:7], elsewhere[7:40])
    assert all(results[:50]) and not any(results[50:])
    assert len({each[1].output for each in results[:50]}) == 50
