"""`swath map` on real Slurm."""

import re

import pytest

pytestmark = pytest.mark.on("slurm")


def counters(user):
    report = user.run("sdiag").stdout.decode()
    submissions = re.search(r"REQUEST_SUBMIT_BATCH_JOB .*?count:(\d+)", report)
    return int(submissions[1] if submissions else 0), int(
        re.search(r"Jobs started: +(\d+)", report)[1]
    )


def test_ten_thousand_commands_are_a_few_jobs_and_a_few_files(site, user):
    submitted, started = counters(user)
    values = "".join(f"{n}\n" for n in range(1, 10_001))
    done = site.map("echo hello {}", stdin=values.encode())
    assert done.lines == [f"hello {n}" for n in range(1, 10_001)]
    assert counters(user)[0] - submitted <= 10
    assert counters(user)[1] - started <= 150
    assert len(user.stored()) <= 50
    assert not site.queued()
