"""A cloud's backend and its stand-in in one process, for tests of single operations."""

import os
from contextlib import closing, contextmanager
from functools import cache
from itertools import count
from unittest.mock import patch

from botocore.loaders import create_loader

from swath.backends import ArrayJob, Resources
from tests.support.standins import aws, google
from tests.support.standins.cloud import need_namespaces, without_real_clouds
from tests.support.standins.connected import Connected
from tests.support.waiting import until

IMAGE = "registry.example/lab/tools:1"
_one_loader = cache(create_loader)  # or most of each test goes into reading the API's description


class Direct(Connected):
    """Nothing runs until `run`."""

    def __init__(self, name, cloud):
        super().__init__(name)
        self.cloud = cloud
        self._numbers = count(1)

    def job(self, command="true", size=3, **details):
        """`details` are resources, or fields of the job."""
        wants = {name: details.pop(name) for name in Resources.__struct_fields__ if name in details}
        fields = {
            "name": "run",
            "tag": f"swath-0a1b2c3d-{next(self._numbers)}",
            "script": self.script(command),
            "environment": {"SECRET": "of the caller"},
            "output_folder": "",
            "container": IMAGE if self.name == "aws" else None,
        }
        return ArrayJob(size=size, resources=Resources(**wants), **fields | details)

    def submit(self, *arguments, **details):
        return self.queue(self.job(*arguments, **details))

    def start(self):
        need_namespaces()
        with self.cloud.lock:
            self.cloud.paused = False
            self.cloud.dispatch()

    def run(self, *arguments, **details):
        job = self.submit(*arguments, **details)
        self.start()
        self.wait()
        return job

    def wait(self):
        until(lambda: not self.cloud.queued())

    def calls_of(self, action):
        before = len(self.cloud.calls)
        action()
        return self.cloud.calls[before:]

    @property
    def last(self):
        """The latest job, as the cloud has it."""
        return list(self.cloud.jobs.values())[-1]


@contextmanager
def direct(name, folder):
    programs = folder / "bin"
    programs.mkdir()
    if name == "aws":
        cloud = aws.AwsBatch(folder, access_key="dummy")
        cloud.images[IMAGE], cloud.counts_lag = programs, False
    else:
        cloud = google.GoogleBatch(folder)
        cloud.programs = programs
        (programs / "python3").symlink_to("/bin/true")  # so the VM seems to lack nothing
    cloud.paused = True
    keys = {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy"}
    variables = {**without_real_clouds(os.environ), **keys, **cloud.variables()}
    with (
        closing(cloud),
        patch.dict(os.environ, variables, clear=True),
        patch("botocore.session.create_loader", _one_loader),
    ):
        yield Direct(name, cloud)
