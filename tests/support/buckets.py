"""Fresh buckets: in a real S3 server (`testbed/s3 up`), and in our stand-in for GCS."""

import os
import socket
import subprocess
import sys
import sysconfig
import venv
from contextlib import closing, contextmanager
from functools import cache, partial
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.gcs import Gcs
from tests.support.loopback import Server
from tests.support.needs import missing

# No SDK may look for credentials on this machine, or for a metadata server.
_NOTHING_ELSE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "NO_GCE_CHECK": "true",
    "NO_PROXY": "127.0.0.1",
    "no_proxy": "127.0.0.1",
}


class Bucket:
    """`variables` lead a driver or a node to it. `objects` and `put` are not counted or failed."""

    def __init__(self, url, server, variables, objects, put):
        self.url = url
        self.server = server
        self.requests = server.requests
        self.variables = {**_NOTHING_ELSE, **variables}
        self.objects = objects
        self.put = put

    @property
    def failing(self):
        return self.server.failing

    @failing.setter
    def failing(self, failing):
        self.server.failing = failing


@contextmanager
def gcs_bucket():
    gcs = Gcs(_new_name())

    def objects():
        return {key: stored.data for key, stored in dict(gcs.objects).items()}

    with closing(Server(gcs.answer)) as server:
        variables = {"STORAGE_EMULATOR_HOST": server.url}
        yield Bucket(f"gs://{gcs.name}", server, variables, objects, gcs.put)


@contextmanager
def s3_bucket():
    """It is reached through a proxy of its own, which is what counts and fails."""
    variables, client = _s3()
    name, address = _new_name(), urlsplit(variables["AWS_ENDPOINT_URL"]).netloc
    client.create_bucket(Bucket=name)

    def keys():
        pages = client.get_paginator("list_objects_v2").paginate(Bucket=name)
        return [each["Key"] for page in pages for each in page.get("Contents", [])]

    def objects():
        return {key: client.get_object(Bucket=name, Key=key)["Body"].read() for key in keys()}

    def put(key, data):
        client.put_object(Bucket=name, Key=key, Body=data)

    try:
        with closing(Server(partial(_forward, address))) as server:
            variables = {**variables, "AWS_ENDPOINT_URL": server.url}
            yield Bucket(f"s3://{name}", server, variables, objects, put)
    finally:
        for key in keys():
            client.delete_object(Bucket=name, Key=key)


def bare_python(folder):
    """A Python that has obstore and nothing else: no swath, and no cloud's SDK."""
    venv.create(folder, symlinks=True)
    ours = Path(sysconfig.get_path("purelib"))
    for name in ("obstore", "typing_extensions.py"):
        (Path(folder) / ours.relative_to(sys.prefix) / name).symlink_to(ours / name)
    return f"{folder}/bin/python3"


@cache
def _s3():
    import boto3
    from botocore.config import Config

    exported = subprocess.check_output([Path(__file__).parents[2] / "testbed/s3", "env"], text=True)
    variables = dict(word.split("=", 1) for word in exported.split()[1:])
    endpoint = urlsplit(variables["AWS_ENDPOINT_URL"])
    try:
        socket.create_connection((endpoint.hostname, endpoint.port)).close()
    except OSError:
        missing("an S3 server: testbed/s3 up")
    return variables, boto3.client(
        "s3",
        variables["AWS_REGION"],
        endpoint_url=endpoint.geturl(),
        aws_access_key_id=variables["AWS_ACCESS_KEY_ID"],
        aws_secret_access_key=variables["AWS_SECRET_ACCESS_KEY"],
        config=Config(proxies={}),
    )


def _forward(address, method, target, headers, body):
    """With the client's own Host header, which its signature covers."""
    with closing(HTTPConnection(address)) as connection:
        connection.request(method, target, body, dict(headers))
        reply = connection.getresponse()
        own = ("transfer-encoding", "connection")
        kept = {name: value for name, value in reply.getheaders() if name.lower() not in own}
        return reply.status, kept, reply.read()


def _new_name():
    return f"swath-test-{os.urandom(6).hex()}"
