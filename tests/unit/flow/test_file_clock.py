"""A module's file is dated by its server's clock, which may differ from the driver's."""

import time

import pytest

from swath.flow.keys import modules


@pytest.mark.parametrize("skew", [10**6, -(10**6)])
def test_only_a_file_that_was_written_since_the_start_is_new(tmp_path, monkeypatch, skew):
    true = time.time
    monkeypatch.setattr(time, "time", lambda: true() + skew)
    modules._clock_ahead.cache_clear()
    (tmp_path / "edited.py").touch()
    try:
        assert modules._is_new(str(tmp_path / "edited.py"))
        assert not modules._is_new(modules.__file__)
    finally:
        modules._clock_ahead.cache_clear()
