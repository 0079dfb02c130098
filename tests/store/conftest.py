import pytest

from swath.buckets.bucket import bucket_at
from tests.support import buckets


@pytest.fixture(params=["s3", "gcs"])
def bucket(request, home, monkeypatch):
    """Its variables are set in this process too, so that every `user` made later has them."""
    with getattr(buckets, f"{request.param}_bucket")() as bucket:
        bucket.variables["XDG_CACHE_HOME"] = str(home / "cache")
        for name, value in bucket.variables.items():
            monkeypatch.setenv(name, value)
        yield bucket
        bucket_at.cache_clear()
