"""Lists of values, as people save them, and their limits."""

import os

import pytest

from swath.commands.map import values
from swath.commands.map.values import from_words
from swath.model.errors import SwathError


@pytest.fixture
def read(tmp_path):
    def read(data, null=False):
        (tmp_path / "list").write_bytes(data)
        return [value for (value,) in from_words(["::::", str(tmp_path / "list")], null).rows()]

    return read


@pytest.mark.parametrize(
    "data",
    ["007\nb é\n", "007\nb é", "007\r\nb é\r\n", "\ufeff007\r\nb é"],
    ids=["clean", "no last newline", "CRLF", "Notepad"],
)
def test_a_list_saved_on_windows_reads_like_a_clean_one(read, data):
    assert read(data.encode()) == ["007", "b é"]


def test_an_empty_list_saved_on_windows_is_empty(read):
    assert read(b"\xef\xbb\xbf") == []


def test_a_list_with_old_mac_line_ends_is_not_taken_for_one_value(read):
    with pytest.raises(SwathError, match="end in CR alone"):
        read(b"a\rb\r")


def test_blank_lines_and_spaces_are_kept(read):
    assert read(b" a \n\nb\n") == [" a ", "", "b"]


def test_with_null_nothing_is_trimmed(read):
    assert read(b"a\r\n\0\xff\r\0", null=True) == ["a\r\n", os.fsdecode(b"\xff\r")]


def test_values_that_straddle_reads_stay_whole(read):
    expected = [str(n) * 3000 for n in range(100)]
    assert read("\r\n".join(expected).encode()) == expected


def test_utf_16_is_named_as_the_cause(read):
    with pytest.raises(SwathError, match="UTF-16, save it again as UTF-8"):
        read("a\r\nb\r\n".encode("utf-16"))


def test_a_value_may_be_as_long_as_the_limit_and_no_longer(read):
    longest = b"x" * values.LONGEST_VALUE_BYTES
    assert read(b"a\n" + longest + b"\n") == ["a", longest.decode()]
    with pytest.raises(SwathError, match="value 2: a value can have at most 1 MB"):
        read(b"a\n" + longest + b"x\n")


def test_a_huge_file_is_refused_unread(tmp_path):
    with open(tmp_path / "huge", "wb") as file:
        file.truncate(values.LARGEST_LIST_BYTES + 1)
    with pytest.raises(SwathError, match=r"over 1 GB.*through a pipe"):
        from_words(["::::", file.name], null=False)


def test_too_many_combinations_are_refused_before_any_is_made():
    with pytest.raises(SwathError, match=r"10,000,000,000 combinations.*:::\+"):
        from_words([":::", *"0123456789"] * 10, null=False)


def test_only_the_first_source_may_be_endless(monkeypatch):
    monkeypatch.setattr(values, "MOST_REPEATED_VALUES", 2)
    assert len(list(from_words([":::", *"abc", ":::", *"12"], null=False).rows())) == 6
    with pytest.raises(SwathError, match="Put the longest one first"):
        list(from_words([":::", *"12", ":::", *"abc"], null=False).rows())


def test_a_task_that_changes_the_list_does_not_change_the_run(tmp_path):
    (path := tmp_path / "list").write_text("a\n")
    source = from_words(["::::", str(path)], null=False)
    path.write_text("b\nc\n")
    assert list(source.rows()) == [("a",)]
