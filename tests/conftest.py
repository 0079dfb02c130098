import os
import shutil
import signal
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import pytest
from hypothesis import settings

from swath.buckets.bucket import bucket_at
from tests.support import buckets, sites

# Installed schedulers must not go looking for a cluster. A visit points one at its testbed.
os.environ.update(SLURM_CONF=os.devnull, CONDOR_CONFIG=os.devnull, SGE_ROOT="/nonexistent")
# Nor must a cloud's SDK for a metadata server. Google's reads this once, on import.
os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true")
# Started in a script's background, this ignores Ctrl-C, and so would all that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # likewise under nohup

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

_E2E = Path(__file__).parent / "e2e"


@pytest.fixture
def home():
    """Not under pytest's own folder, which other accounts cannot enter."""
    path = Path(tempfile.mkdtemp(prefix="swath-test-"))
    yield path
    shutil.rmtree(path, ignore_errors=True)


@pytest.fixture
def site(request, home):
    """A `Visit`: to the backends that the test is marked `on`, or else to this machine."""
    name = getattr(request, "param", "local")
    with import_module(f"tests.support.sites.{name}").visit(home) as visit:
        yield visit


@pytest.fixture
def user(site):
    return site.user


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


@pytest.fixture(params=["s3", "gcs"])
def bucket(request, home, monkeypatch):
    """Its variables are set in this process too, so that every `user` made later has them."""
    with getattr(buckets, f"{request.param}_bucket")() as bucket:
        bucket.variables["XDG_CACHE_HOME"] = str(home / "cache")
        for name, value in bucket.variables.items():
            monkeypatch.setenv(name, value)
        yield bucket
        bucket_at.cache_clear()


def pytest_configure(config):
    config.addinivalue_line("markers", "on(*backends): run the test once on each of these")


@pytest.hookimpl(tryfirst=True)  # before xdist reads the groups
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent in (_E2E / "nodes", _E2E / "site"):
            item.add_marker(pytest.mark.xdist_group(item.path.parent.name))


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("on"):
        cases = [
            pytest.param(name, marks=[pytest.mark.xdist_group(name)] * (name in sites.CLUSTERS))
            for name in marker.args
        ]
        metafunc.parametrize("site", cases, indirect=True)
