"""Files whose lines are commands."""

import gzip

import pytest

from swath.commands.map.values import choose_values
from swath.model.errors import SwathError


@pytest.fixture
def tasks(tmp_path):
    def tasks(content, command="", null=False):
        (tmp_path / "tasks").write_bytes(content)
        values = choose_values(command, ["::::", str(tmp_path / "tasks")], None, None, null)
        rows = [" ".join(row) for row in values.rows()]
        assert values.length == len(rows)
        return rows

    return tasks


def test_comments_and_blank_lines_are_no_tasks_but_are_values(tasks):
    content = b"#!/bin/bash\n\n \t\r\necho a # first\n  # echo b\n"
    assert tasks(content) == ["echo a # first"]
    assert len(tasks(content, "echo")) == 5


def test_a_script_may_start_with_a_comment(tasks):
    assert tasks(b"# first\necho a\0# only\n# comments\0", null=True) == ["# first\necho a"]


def test_a_backslash_joins_lines_as_in_a_script(tasks):
    content = b"align \\\n  a.fq\necho \\\\\n# no \\\necho # no \\\necho \\"
    assert tasks(content) == ["align \\\n  a.fq", "echo \\\\", "echo # no \\", "echo \\\n"]


@pytest.mark.parametrize("line", [b"run > out_{#}", b"gzip < in > {}.gz", b"wc {1/.}"])
def test_a_placeholder_is_refused(tasks, line):
    with pytest.raises(SwathError, match="is given no values"):
        tasks(b"echo {} '{#}' ${#}; git show HEAD@{1}\n" + line)


def test_braces_that_are_no_placeholders_stay(tasks):
    assert tasks(b"echo {} '{#}' ${#} HEAD@{1}") == ["echo {} '{#}' ${#} HEAD@{1}"]


@pytest.mark.parametrize("null", [False, True])
def test_a_compressed_list_is_named_as_one(tasks, null):
    with pytest.raises(SwathError, match=r"is gzip data.*gzip -dc"):
        tasks(gzip.compress(b"a\n"), "echo", null)
