"""What a test needs from the machine."""

import os
import shutil

import pytest


def missing(what):
    """Skip by name; or fail, where everything should have been set up."""
    if os.environ.get("SWATH_TEST_NO_SKIPS"):
        pytest.fail(f"needs {what}")
    pytest.skip(f"needs {what}")


def program(name):
    return shutil.which(name) or missing(f"the program {name}")
