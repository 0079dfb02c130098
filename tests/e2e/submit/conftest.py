import pytest

import swath


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    """An empty current folder. No run outlives its test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    yield tmp_path
    for folder in tmp_path.glob(".swath/runs/*"):
        swath.attach(folder.name).cancel()
