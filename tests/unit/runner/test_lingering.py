"""The waits of several idle elements on one host, each on a thread."""

import math
import os
import select
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from swath.formats import log, notices
from swath.formats.manifest import Linger
from swath.formats.notices import HandOver, Notice
from swath.runner import lingering
from swath.runner.notices import Notices
from tests.support.waiting import until

ARRAY, EXECUTION = 2, 7


class Host:
    """Has the store as its elements see it, and counts their looks."""

    logs, batches = "run/logs", False

    def __init__(self, threads):
        self.looks, self.records, self.is_over = [], [], False
        self._threads = threads
        self._salt = int.from_bytes(os.urandom(4))
        self._data = b""

    def read_news(self, path, offset):
        self.looks.append(path)
        return self._data[offset:]

    def post(self, *news):
        self._data += notices.encode(news, self._salt)

    def idle(self, element, until_seconds=math.inf):
        header = SimpleNamespace(linger=Linger(3600, until_seconds), salt=self._salt)
        writer = SimpleNamespace(
            writer=log.Writer(EXECUTION, ARRAY, element),
            add=self.records.append,
            sync=list,
            sync_due=math.inf,
        )
        job = SimpleNamespace(began_at=time.monotonic(), patience=0)
        wait = lingering.Wait(header, writer, Notices(self, self._salt, 0), job, in_bucket=False)
        return self._threads.submit(wait.run, 1, NoChildren(), lambda: self.is_over)


class NoChildren:
    @contextmanager
    def woken_by(self, descriptor):
        self._bell = descriptor
        yield

    def wait(self, seconds):
        select.select([self._bell], [], [], min(max(seconds, 0), 0.25))


@pytest.fixture
def host():
    with ThreadPoolExecutor(32) as threads:
        host = Host(threads)
        yield host
        host.is_over = True


def more(element, execution=EXECUTION):
    return Notice(notices.MORE, ARRAY, element, HandOver(execution, "manifest", 0, 3, element))


def test_one_element_looks_for_all_on_its_host_and_wakes_those_with_news(host, monkeypatch):
    monkeypatch.setattr(lingering, "SILENT_SECONDS", 3600)
    began_at, waits = time.monotonic(), [host.idle(n) for n in range(32)]
    until(lambda: len(host.records) == 32 and len(host.looks) >= 32 + 5)
    assert len(host.looks) - 32 <= 5 * (time.monotonic() - began_at)
    for element, wait in enumerate(waits[:3]):
        host.post(more(element))
        assert wait.result(120).element == element
    assert not any(wait.done() for wait in waits[3:])
    host.post(Notice(notices.LEAVE, ARRAY, None))
    assert [wait.result(120) for wait in waits[3:]] == [None] * 29


def test_a_group_for_another_execution_of_the_element_is_not_taken(host):
    host.post(more(0, EXECUTION + 1))
    wait = host.idle(0)
    until(lambda: host.records)
    host.post(Notice(notices.LEAVE, ARRAY, 0))
    assert wait.result(120) is None


def test_all_leave_once_the_driver_has_fallen_silent(host, monkeypatch):
    monkeypatch.setattr(lingering, "SILENT_SECONDS", 0.3)
    waits = [host.idle(n) for n in range(4)]
    assert [wait.result(120) for wait in waits] == [None] * 4 and len(host.records) == 4


def test_an_element_near_its_time_limit_does_not_wait(host):
    assert host.idle(0, until_seconds=0).result(120) is None and not host.records
