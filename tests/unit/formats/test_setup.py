"""Which failures in `setup` count."""

import subprocess

import pytest

from swath.formats.setup import setup_lines

SITE = "unalias unknown 2>/dev/null\nload() { false; export TOOL=ready; }\nload\n"


@pytest.mark.parametrize("is_file", [True, False])
@pytest.mark.parametrize(
    ("command", "said"),
    [
        (". ./site.sh", "ready"),
        ("set -Eu; . ./site.sh; load", "ready"),
        (". ./site.sh; false; true", "failed with 1"),
        (". ./broken.sh; true", "failed with 3"),
        (". ./missing.sh", "failed with 1"),
    ],
)
def test_a_sourced_file_counts_only_by_its_own_status(tmp_path, is_file, command, said):
    (tmp_path / "site.sh").write_text(SITE)
    (tmp_path / "broken.sh").write_text("return 3\n")
    lines = setup_lines([command], "{ echo failed with $swath_status; exit; }")
    (tmp_path / "job").write_text(script := "\n".join([*lines, "echo $TOOL"]))
    words = ["bash", "job"] if is_file else ["bash", "-c", script]
    assert subprocess.run(words, cwd=tmp_path, capture_output=True, text=True).stdout == f"{said}\n"


def test_a_run_and_debug_both_get_what_a_sourced_file_sets(user):
    user.write("site.sh", SITE)
    assert user.swath("map", "--setup=. ./site.sh", "echo $TOOL", ":::", "a").lines == ["ready a"]
    assert user.swath("debug", "--task=0").lines == ["ready a"]
