"""Quick calls go to a worker many at a time, and each still has all that is its own."""

import csv
import io
import itertools
import os
from concurrent.futures import FIRST_COMPLETED, as_completed, wait
from pathlib import Path

import pytest

import swath
from swath.runner.workers.series import RunnersEnd
from tests.support.waiting import until

pytestmark = pytest.mark.usefixtures("here")
COUNT = 600
ODD = (150, 151, 300, 599)


def work(n, trouble):
    with open("ran", "a") as file:
        file.write(f"{n}\n")
    if n in ODD:
        exec(f"import signal, sys, time; {trouble}")
    return n, os.environ["SWATH_INDEX"], os.environ.get("LEFT")


def run_all(trouble, **settings):
    with swath.Executor(max_running=1, group=COUNT, **settings) as pool:
        futures = [pool.submit(work, n, trouble) for n in range(COUNT)]
    plain = [n for n in range(COUNT) if n not in ODD]
    assert [futures[n].result() for n in plain] == [(n, str(n), None) for n in plain]
    return [futures[n] for n in ODD]


def ran():
    return sorted(map(int, Path("ran").read_text().split()))


@pytest.mark.parametrize(
    ("trouble", "words"),
    [
        ("1 / 0", "division by zero"),
        ("os._exit(3)", "ended its interpreter"),
        ("os.kill(os.getpid(), signal.SIGSEGV)", "ended its interpreter"),
        ("n == 300 and time.sleep(100) or 1 / 0", "division by zero|ran out of time"),
        ("os.closerange(3, 1000)", "ended its interpreter"),
    ],
)
def test_a_failure_is_charged_to_its_own_call_and_each_runs_once(trouble, words):
    for future in run_all(trouble, time="2s"):
        with pytest.raises(Exception, match=words):
            future.result()
    assert ran() == list(range(COUNT))


@pytest.mark.parametrize(
    "trouble",
    [
        "print(n); print(-n, file=sys.stderr)",
        "os.system(f'echo {n}; echo -{n} >&2')",
        "time.sleep(0.1); print(n); time.sleep(0.1); print(-n, file=sys.stderr)",
        "os.environ['LEFT'] = 'over'; os.write(1, b'%d\\n' % n); os.write(2, b'%d\\n' % -n)",
    ],
)
def test_output_is_in_the_log_of_its_own_call(user, trouble):
    assert not any(future.exception() for future in run_all(trouble, store=user.folder / ".swath"))
    assert user.swath("logs").lines == list(map(str, ODD))
    for n in (151, 599):
        done = user.swath("logs", "--task", str(n))
        assert (done.lines, f"-{n}\n" in done.stderr) == ([str(n)], True)
    rows = list(csv.DictReader(io.StringIO(user.swath("status", "--tasks", "csv").stdout.decode())))
    assert len(rows) == COUNT and all(row["started"] and row["peak_memory_bytes"] for row in rows)


def test_a_call_that_kills_its_element_is_found_out_and_no_other_fails():
    futures = run_all(
        "n == 300 and os.killpg(os.getsid(0), signal.SIGKILL) or n == 300 and os._exit(1)"
    )
    assert [bool(future.exception()) for future in futures] == [False, False, True, False]


def test_each_task_of_a_workflow_has_an_empty_folder_of_its_own():
    @swath.python(group=COUNT)
    def look(n):
        found = os.listdir()
        if n in ODD:
            Path("litter").touch()
        return os.getcwd(), found

    results = swath.run(swath.Channel(range(COUNT)) | look, quiet=True).results
    assert len({folder for folder, _ in results}) == COUNT
    assert not any(found for _, found in results)


def test_quick_calls_do_go_in_series():
    """The runner writes to its log once for each call, or once for each series."""

    def writes_of_runner(_):
        return Path(f"/proc/{os.getppid()}/io").read_text().split("syscw: ")[1].split()[0]

    with swath.Executor(max_running=1, group=5000) as pool:
        writes = list(map(int, pool.map(writes_of_runner, range(5000))))
    assert writes[-1] - writes[0] < 2500


def test_a_reply_that_is_not_the_expected_one_is_never_taken():
    series, entries = RunnersEnd(), [(n, n, 1, b"\2" + bytes(19)) for n in range(3)]
    series.begin(entries)
    os.read(series.for_worker[4], 1)
    os.write(series.for_worker[5], bytes(100))
    assert series.end(entries, tag=7) == ([], False)
    series.close()


def test_map_reads_only_so_far_ahead_with_a_buffersize():
    items = itertools.count()
    with swath.Executor() as pool:
        results = pool.map(abs, items, buffersize=5)
        assert list(itertools.islice(results, 20)) == list(range(20))
        assert next(items) <= 26
        results.close()
        with pytest.raises(swath.SwathError, match="buffersize"):
            pool.map(abs, [1], buffersize=0)


def test_map_takes_each_item_as_it_was_when_it_came():
    def items():
        shared = []
        for n in range(200):
            shared[:] = [n]
            yield n if n % 7 else shared

    with swath.Executor() as pool:
        assert list(pool.map(str, items())) == [str(n if n % 7 else [n]) for n in range(200)]


def test_futures_that_nobody_has_looked_at_are_whole_ones():
    with swath.Executor() as pool:
        futures = [pool.submit(abs, -n) for n in range(2000)]
        assert wait(futures[1000:], return_when=FIRST_COMPLETED).done
        assert sorted(each.result() for each in as_completed(futures[:1000])) == list(range(1000))
        last = pool.submit(abs, -1)
        until(lambda: last._state == "FINISHED")
    called = []
    last.add_done_callback(called.append)
    assert (called, last.done(), last.cancel(), last.exception()) == ([last], True, False, None)
    assert "finished returned int" in repr(last)
