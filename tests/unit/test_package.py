"""What importing swath costs, and what it offers."""

import inspect
import subprocess
import sys

import swath


def test_the_command_line_starts_without_the_python_api():
    script = "import sys, swath.cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not [name for name in loaded if name.startswith(("swath.flow", "cloudpickle"))]


def test_all_that_is_exported_is_described():
    for name in set(swath.__all__) - {"STDOUT"}:
        exported = getattr(swath, name)
        members = vars(exported).items() if inspect.isclass(exported) else ()
        public = [each for n, each in members if n[0] != "_" and inspect.isroutine(each)]
        assert all(each.__doc__ for each in (exported, *public)), name
