"""The cache that the volumes of remote stores share."""

import errno
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swath.store.volumes import page_cache
from swath.store.volumes.page_cache import PageCache

GROWING = {"a": bytes(range(70)), "b": bytes(range(100, 170))}
FIXED = {"c": bytes(range(200, 203)), "d": bytes(range(210, 231))}


@pytest.fixture
def cache(monkeypatch):
    monkeypatch.setattr(page_cache, "MOST_BYTES", 48)
    made = PageCache(8)
    yield made
    made.clear()


@given(st.lists(st.tuples(st.sampled_from("abcd"), st.integers(0, 40), st.integers(0, 30))))
def test_it_gives_only_true_bytes(ranges):
    files, cache = GROWING | FIXED, PageCache(8)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(page_cache, "MOST_BYTES", 48)
        for name, offset, size in ranges:
            data = files[name][offset : offset + size]
            cache.keep(name, offset, data, *([len(FIXED[name])] if name in FIXED else []))
            if offset % 8 == 0 and size <= 8:
                assert cache.read(name, offset, size) == data
            for each, whole in files.items():
                for start in range(0, len(whole), 4):
                    assert whole[start:].startswith(cache.read(each, start, 30))
        cache.clear()


def test_later_bytes_fill_a_hole_and_lengthen_a_page(cache):
    cache.keep("log", 0, b"a\0\0d")
    cache.keep("log", 1, b"bc")
    cache.keep("log", 4, b"efghij")
    assert cache.read("log", 0, 99) == b"abcdefghij"


def test_short_files_take_only_their_own_room_and_the_oldest_goes_first(cache):
    for number in range(25):
        cache.keep(number, 0, b"%02d" % number, 2)
    kept = [cache.read(number, 0, 2) for number in range(25)]
    assert kept == [b"", *(b"%02d" % number for number in range(1, 25))]


def test_on_a_full_disk_the_newest_page_takes_the_place_of_the_others(cache, monkeypatch):
    pwrite = os.pwrite
    monkeypatch.setattr(os, "pwrite", lambda file, data, at: pwrite(file, data[: 12 - at], at))
    cache.keep("old", 0, b"12345678")
    cache.keep("new", 0, b"abcdefgh")
    assert (cache.read("old", 0, 8), cache.read("new", 0, 8)) == (b"", b"abcdefgh")


def test_bytes_that_cannot_be_replaced_are_forgotten(cache, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    cache.keep("log", 0, b"a\0\0d")
    monkeypatch.setattr(os, "pwrite", refuse)
    cache.keep("log", 1, b"bc")
    assert cache.read("log", 0, 4) == b""
