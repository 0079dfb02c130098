"""The runner's archive is all that a node needs, also with the oldest Python."""

import os
from pathlib import Path

import pytest

import swath
from swath.formats.manifest import Kind
from swath.formats.spec import Pattern, Spec
from swath.runner.archive import Archive
from tests.support.element import Element, printed
from tests.support.needs import missing

IMPORT = """
import importlib, sys
sys.path.insert(0, "runner.pyz")
for name in sys.argv[1:]:
    importlib.import_module(f"swath_runner.{name}")
"""


@pytest.fixture
def user(user):
    user.python = os.environ.get("SWATH_TEST_PYTHON39") or missing(
        "Python 3.9 in SWATH_TEST_PYTHON39"
    )
    return user


def test_every_module_of_the_runner_is_in_it_and_loads(user):
    root = Path(swath.__file__).parent
    paths = [*root.glob("runner/**/[a-z]*.py"), *root.glob("formats/[a-z]*.py")]
    names = {".".join(path.relative_to(root).with_suffix("").parts) for path in paths}
    assert "runner.workers.worker" in names
    user.write("runner.pyz", Archive().build())
    user.run(user.python, "-I", "-S", "-c", IMPORT, *names - {"runner.archive"})


def test_a_task_with_an_output_and_an_env_runs_and_is_rebuilt(user):
    task = Spec(b"", b'echo "$A" | tee out', outputs=[Pattern("out")], env={"A": "$A:own"})
    element = Element(user, [task], kind=Kind.SCRIPT, scratch="", env={"A": "a"})
    ends = element.run()
    assert (ends[0].cause, printed(ends)) == (None, ["a:own\n"])
    assert element.debug(0).lines == ["a:own"]
