"""A stand-in for AWS Batch, whose nodes share only a bucket in a real S3 server."""

from contextlib import contextmanager
from functools import partial

from tests.support.buckets import s3_bucket
from tests.support.standins.aws import AwsBatch
from tests.support.standins.cloud_visits import stand_in

IMAGE = "registry.example/lab/tools:1"


@contextmanager
def visit(home):
    with s3_bucket() as bucket:
        batch = partial(AwsBatch, access_key=bucket.variables["AWS_ACCESS_KEY_ID"])
        with stand_in("aws", batch, home, bucket, f'container = "{IMAGE}"') as visit:
            visit.cloud.images[IMAGE] = visit.programs
            yield visit
