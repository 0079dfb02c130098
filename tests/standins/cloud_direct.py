"""A cloud's backend and its stand-in in one process, for tests of single operations."""

import os
from contextlib import closing, contextmanager
from functools import cache
from itertools import count
from unittest.mock import patch

from botocore.loaders import create_loader

from swath.backends import ArrayJob, Resources, registry
from tests.standins import aws, google
from tests.standins.cloud import need_namespaces, without_real_clouds
from tests.support.waiting import until

IMAGE = "registry.example/lab/tools:1"
_one_loader = cache(create_loader)  # or most of each test goes into reading the API's description


class Direct:
    """Nothing runs until `run`. The backend connects at its first use."""

    def __init__(self, name, cloud):
        self.name = name
        self.cloud = cloud
        self._backend = None
        self._numbers = count(1)

    @property
    def backend(self):
        if not self._backend:
            self.connect()
        return self._backend

    def connect(self, **settings):
        self._backend = registry.open_backend(self.name, {self.name: settings})
        return self._backend.limits()

    def job(self, command="true", size=3, **details):
        """`details` are resources, or fields of the job."""
        wants = {name: details.pop(name) for name in Resources.__struct_fields__ if name in details}
        head = f'index="{self.backend.index_in_script}" job="{self.backend.job_in_script}"'
        fields = {
            "name": "run",
            "tag": f"swath-0a1b2c3d-{next(self._numbers)}",
            "script": f"#!/bin/bash\n{head}\n{command}\n",
            "environment": {"SECRET": "of the caller"},
            "output_folder": "",
            "container": IMAGE if self.name == "aws" else None,
        }
        return ArrayJob(size=size, resources=Resources(**wants), **fields | details)

    def submit(self, *arguments, **details):
        job = self.job(*arguments, **details)
        self.backend.check(job.resources)
        return self.backend.submit(job)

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

    def states(self, job):
        return self.backend.states([job])[job]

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
