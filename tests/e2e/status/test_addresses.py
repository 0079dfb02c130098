"""A web address where a view is to write."""

import pytest


@pytest.mark.parametrize("words", [("debug", "--into"), ("report", "--output")])
def test_a_web_address_is_no_place_to_write(user, words):
    assert "is a web address" in user.swath(*words, "s3://bucket/name", code=2).stderr
    assert not list(user.folder.iterdir())
