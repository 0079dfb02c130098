"""A backend and its stand-in in one process, for tests of single operations."""

from contextlib import closing, contextmanager
from importlib import import_module

from msgspec import structs

from swath.backends import registry
from tests.standins.commands import DirectTransport
from tests.support.canned import array_job
from tests.support.waiting import until


class Direct:
    """Nothing runs until `scheduler.paused` is unset. The backend connects at its first use."""

    def __init__(self, name, scheduler, logs):
        self.name = name
        self.scheduler = scheduler
        self.transport = DirectTransport(scheduler)
        self.logs = logs
        self._backend = None

    @property
    def backend(self):
        if not self._backend:
            self.connect()
        return self._backend

    def connect(self, **settings):
        self._backend = registry.open_backend(self.name, {self.name: settings})
        self._backend.transport = self.transport
        return self._backend.limits()

    def submit(self, command="true", tag=None, **details):
        job = array_job(folder=str(self.logs), **details)
        head = f'#!/bin/bash\nindex="{self.backend.index_in_script}"'
        script = f'{head} job="{self.backend.job_in_script}"\n{command}\n'
        self.backend.check(job.resources)
        return self.backend.submit(structs.replace(job, script=script, tag=tag or job.tag))

    def run(self, command, **details):
        self.scheduler.paused = False
        job = self.submit(command, **details)
        self.wait()
        return job

    def wait(self):
        until(lambda: not self.scheduler.live_jobs())

    def states(self, job):
        return self.backend.states([job])[job]

    @property
    def last(self):
        """The latest job, as the scheduler has it."""
        return list(self.scheduler.jobs.values())[-1]

    @property
    def output(self):
        return "".join(path.read_text() for path in self.logs.glob("*.out"))


@contextmanager
def direct(name, folder):
    dialect = getattr(import_module(f"tests.standins.{name}"), name.title())
    logs = folder / "it's $HOME %J"
    logs.mkdir()
    with closing(dialect(folder)) as scheduler:
        scheduler.paused = True
        yield Direct(name, scheduler, logs)
