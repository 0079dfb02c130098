"""A large value that tasks share is stored once, and each still gets it as if it were its own."""

import multiprocessing
import os
import random
from functools import partial
from pathlib import Path

import pytest

import swath
from swath import Channel, File

pytestmark = pytest.mark.usefixtures("here")

SIZE = 200_000
TASKS = 30


def large(seed=0):
    return random.Random(seed).randbytes(SIZE)


def copies_stored():
    files = (path for path in Path(".swath").rglob("*") if path.suffix != ".pyz")
    return sum(path.stat().st_size for path in files if path.is_file()) / SIZE


def test_however_calls_carry_it():
    data, table = large(), dict(enumerate(large(1)[: SIZE // 5]))

    class Model:
        def __init__(self, n):
            self.n, self.weights = n, data

        def pick(self):
            return self.weights[self.n]

    def pick(n, data):
        return data[n]

    with swath.Executor() as pool:
        futures = [
            [
                pool.submit(pick, n, data),
                pool.submit(pick, n, data=bytearray(data)),
                pool.submit(lambda pair: pick(**pair), {"n": n, "data": data}),
                pool.submit(partial(pick, data=data), n),
                pool.submit(lambda: data[n]),  # noqa: B023
                pool.submit(Model(n).pick),
                pool.submit(lambda n, table: data[n] + table[n] - table[n], n, table),
            ]
            for n in range(TASKS)
        ]
    assert [{each.result() for each in row} for row in futures] == [{n} for n in data[:TASKS]]
    assert copies_stored() < 10


def test_also_when_one_function_with_large_constants_gets_large_arguments():
    constant, data = large(), large(1)
    with swath.Executor() as pool:
        found = list(pool.map(lambda n, data: (constant[n], data[n]), range(TASKS), [data] * TASKS))
    assert found == list(zip(constant, data[:TASKS], strict=False))
    assert copies_stored() < 6


def test_a_call_sees_it_as_it_was_at_submit_with_its_objects_still_one():
    rows = [[n] for n in range(SIZE // 10)]

    def change(rows, row, n):
        seen = rows[0][0], rows[n] is row, len(rows)
        if n % 3 == 2:
            rows.pop()
        return seen

    with swath.Executor(group=100, max_running=1) as pool:
        futures = []
        for n in range(12):
            rows[0][0] = n // 6
            futures.append(pool.submit(change, rows, rows[n], n))
    assert [each.result() for each in futures] == [(n // 6, True, len(rows)) for n in range(12)]


def test_a_worker_loads_it_once_unless_a_task_changes_even_what_is_not_pickled(here):
    class Index:
        def __getstate__(self):
            return random.Random(0).randbytes(SIZE)

        def __setstate__(self, _state):
            self.visits = 0
            with open(here / "loads", "a") as file:
                print(os.getpid(), file=file)

    @swath.python(group=100)
    def visit(n: int, index):
        index.visits += n >= 8
        return index.visits

    report = swath.run(visit(Channel(range(10)), index=Index()).collect(), max_running=1)
    assert report.results == [[0] * 8 + [1, 1]]
    assert len((here / "loads").read_text().split()) == 2


def test_as_a_constant_beside_a_file_as_a_default_and_in_items():
    Path("reference").write_text("acgt")
    default = large(2)

    @swath.python
    def pick(n: int, own: bytes, constant: bytes, reference: File, default: bytes = default):
        assert os.listdir() == ["reference"] and Path(reference).read_text() == "acgt"
        return own[n], constant[n], default[n]

    items = Channel([{"n": n, "own": large(1)} for n in range(TASKS)])
    report = swath.run(pick(items, constant=large(), reference="reference").collect(), group=TASKS)
    assert report.results == [list(zip(large(1), large(), default[:TASKS], strict=False))]
    assert copies_stored() < 10


def test_a_rerun_stores_nothing():
    @swath.python
    def count(n: int, rows: list):
        return len(rows)

    def run():
        return swath.run(count(Channel([0]), rows=list(range(SIZE // 5)))).results

    assert run() == run() == [SIZE // 5]
    assert len(list(Path(".swath/files").rglob("value"))) == 1


def test_one_that_a_process_carries_is_not_in_each_array():
    data = large()

    @swath.python(group=1)
    def pick(n: int):
        with multiprocessing.get_context("spawn" if n == 0 else "fork").Pool(1) as pool:
            return pool.apply(abs, [data[n]])

    assert swath.run(pick(Channel(range(4))).collect(), max_running=1).results == [list(data[:4])]
    assert copies_stored() < 2


def test_a_damaged_one_fails_the_call():
    data = bytes(5_000_000)
    with swath.Executor(group=1, linger="0s") as pool:
        assert pool.submit(len, data).result() == len(data)
        (stored,) = Path(".swath/files").rglob("value")
        stored.chmod(0o600)
        stored.write_bytes(stored.read_bytes()[:-9] + b"\1" + stored.read_bytes()[-8:])
        assert "damaged" in str(pool.submit(len, data).exception())


def test_debug_gives_a_call_its_shared_value(user):
    user.write(
        "sweep.py",
        "import swath\n"
        "with swath.Executor(name='sweep') as pool:\n"
        "    pool.submit(lambda data: print(len(data)), bytes(5_000_000))\n",
    )
    user.run(user.python, "sweep.py")
    assert user.swath("debug", "sweep", "--task", "0").lines == ["5000000"]
