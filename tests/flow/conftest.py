import sys
import tempfile

import pytest


@pytest.fixture
def here(home, monkeypatch):
    """An empty current folder, for tests that call swath in their own process."""
    folder = home / "here"
    for each in (folder, home / "temporary"):
        each.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PWD", str(folder))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home))
    monkeypatch.setenv("TMPDIR", str(home / "temporary"))
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return folder
