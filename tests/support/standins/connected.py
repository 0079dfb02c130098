"""What the tests of single operations need of any backend."""

from swath.backends import registry
from swath.transport.shell import Reply, Shell


class UsersShell:
    """A transport that runs commands as a test's user."""

    def __init__(self, user):
        self._user = user

    def run(self, command):
        done = self._user.run(*command.words, stdin=command.stdin.encode(), code=None)
        return Reply(done.code, done.stdout.decode(), done.stderr)


class Connected:
    """The backend connects at its first use."""

    def __init__(self, name, transport=None):
        self.name = name
        self.transport = transport or Shell()
        self._backend = None

    @property
    def backend(self):
        if not self._backend:
            self.connect()
        return self._backend

    def connect(self, **settings):
        tables = {self.name: settings}
        self._backend = registry.open_backend(self.name, tables, lambda _: self.transport)
        return self._backend.limits()

    def script(self, command):
        """In which `command` has $index and $job."""
        head = f'index="{self.backend.index_in_script}" job="{self.backend.job_in_script}"'
        return f"#!/bin/bash\n{head}\n{command}\n"

    def queue(self, job):
        self.backend.check(job.resources)
        return self.backend.submit(job)

    def states(self, job):
        return self.backend.states([job])[job]
