"""A second `swath status` of a large live run reads only what is new, and says the same."""

import shutil

from tests.support.waiting import until

PROGRAM = """
import os, sys, swath

def gate(name):
    while not os.path.exists(name):
        os.system("sleep 0.1")

with swath.Executor() as pool:
    list(pool.map(abs, range(25_000)))
    print(flush=True)
    sys.stdin.readline()
    later = [pool.submit(int, text) for text in "1x3"]
    [future.exception() for future in later]
    pool.submit(gate, "go")
"""


def test_it_reads_on_from_where_it_stopped(user):
    user.write("many.py", PROGRAM)
    driver = user.start(user.python, "many.py")
    driver.stdout.readline()
    until(lambda: user.status()["tasks"]["done"] == 25_000)
    driver.stdin.write(b"\n")
    driver.stdin.flush()
    until(lambda: user.status()["tasks"]["failed"] == user.status()["tasks"]["running"] == 1)
    user.run("strace", "-yo", "trace", "-e", "read,pread64", user.python, "-m", "swath", "status")
    reads = (line.rpartition("= ")[2] for line in user.lines_of("trace") if ".log>" in line)
    assert sum(map(int, reads)) < 100_000
    saved = user.status()
    (cache,) = (user.folder.parent / "tmp").glob("swath-*/overviews")
    shutil.rmtree(cache)
    assert saved == user.status()
    assert (saved["tasks"]["done"], saved["tasks"]["failed"]) == (25_002, 1)
    user.write("go", "")
    user.finish(driver)
    assert user.status()["state"] == "finished"
