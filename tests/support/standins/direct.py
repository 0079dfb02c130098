"""A backend and its stand-in in one process, for tests of single operations."""

from contextlib import closing, contextmanager
from importlib import import_module

from msgspec import structs

from tests.support.canned import array_job
from tests.support.standins.commands import DirectTransport
from tests.support.standins.connected import Connected
from tests.support.waiting import until


class Direct(Connected):
    """Nothing runs until `scheduler.paused` is unset."""

    def __init__(self, name, scheduler, logs):
        super().__init__(name, DirectTransport(scheduler))
        self.scheduler = scheduler
        self.logs = logs

    def submit(self, command="true", tag=None, **details):
        job = array_job(folder=str(self.logs), **details)
        return self.queue(structs.replace(job, script=self.script(command), tag=tag or job.tag))

    def run(self, command, **details):
        self.scheduler.paused = False
        job = self.submit(command, **details)
        self.wait()
        return job

    def wait(self):
        until(lambda: not self.scheduler.live_jobs())

    @property
    def last(self):
        """The latest job, as the scheduler has it."""
        return list(self.scheduler.jobs.values())[-1]

    @property
    def output(self):
        return "".join(path.read_text() for path in self.logs.glob("*.out"))


@contextmanager
def direct(name, folder):
    dialect = getattr(import_module(f"tests.support.standins.{name}"), name.title())
    logs = folder / "it's $HOME %J"
    logs.mkdir()
    with closing(dialect(folder)) as scheduler:
        scheduler.paused = True
        yield Direct(name, scheduler, logs)
