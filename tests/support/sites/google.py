"""A stand-in for Google Batch, whose nodes share only a bucket in a stand-in for GCS."""

from contextlib import contextmanager

from tests.support.buckets import gcs_bucket
from tests.support.standins.cloud_visits import stand_in
from tests.support.standins.google import GoogleBatch


@contextmanager
def visit(home):
    with gcs_bucket() as bucket, stand_in("google", GoogleBatch, home, bucket) as visit:
        visit.cloud.programs = visit.programs
        yield visit
