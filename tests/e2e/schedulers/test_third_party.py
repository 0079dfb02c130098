"""Backends from other packages, shown with the worked example in the manual."""

import json
import re
import sys
from pathlib import Path

import pytest

from swath.backends.registry import connect
from swath.model.errors import SwathError

MANUAL = Path(__file__).parents[3] / "docs" / "backends" / "writing.md"
# The example's scheduler. An element is listed for as long as its file exists.
TINYQ = r"""#!/bin/bash
queue=${0%/*}
case $1 in
  limit) echo 2 ;;
  list) cat "$queue"/element.* 2>/dev/null; true ;;
  add)
    script=$(cat)
    echo "${@:5}" >> "$queue/options"
    for ((index = 0; index < $3; index++)); do
      echo "$$ $2 $index running" > "$queue/element.$$.$index"
      (TINYQ_JOB=$$ TINYQ_INDEX=$index bash -c "$script"; rm "$queue/element.$$.$index") &>>"$4" &
    done
    echo $$ ;;
esac
"""


def block(language):
    return re.search(rf"```{language}\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]


def install(folder, module, source, entry_points):
    """What installing a package leaves."""
    metadata = folder / f"{module}-1.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text(f"Name: {module}\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(entry_points)
    (folder / f"{module}.py").write_text(source)


def test_the_manuals_example_runs_tasks(user, home):
    entry_points = block("toml").replace("project.entry-points.", "").replace('"', "")
    install(home / "packages", "swath_tinyq", block("python"), entry_points)
    user.write("bin/tinyq", TINYQ).chmod(0o755)
    user.environment["PYTHONPATH"] = str(home / "packages")
    user.environment["PATH"] = f"{user.folder}/bin:{user.environment['PATH']}"
    user.write("swath.toml", '[backend.tinyq]\npool = "fast"\n')

    flags = ("--on", "tinyq", "--group", "1", "--cpus", "2", "--memory", "1G")
    done = user.swath("map", *flags, "echo", ":::", "a", "b", "c")
    assert done.lines == ["a", "b", "c"]
    assert "tinyq has no use for these settings: memory" in done.stderr
    assert user.lines_of("bin/options") == ["pool=fast cores=2"] * 2
    assert json.loads(user.swath("doctor", "--json", "--on", "tinyq").stdout)["job"]["ok"]


@pytest.mark.parametrize(
    ("name", "source", "words"),
    [
        ("mien", "", "no backend 'mien'. Did you mean 'mine'"),
        ("mine", "import not_installed", r"cannot load .*plugin:Mine.*'not_installed'"),
        ("mine", "class Mine: ...", "not a subclass"),
        (
            "mine",
            "from swath.backends import Backend\nclass Mine(Backend): ...",
            "lacks these methods: cancel, describe, find, limits, states, submit",
        ),
    ],
)
def test_a_broken_backend_is_explained(tmp_path, monkeypatch, name, source, words):
    install(tmp_path, "plugin", source, "[swath.backends]\nmine = plugin:Mine\n")
    monkeypatch.syspath_prepend(tmp_path)
    try:
        with pytest.raises(SwathError, match=words):
            connect(name, {})
    finally:
        sys.modules.pop("plugin", None)
