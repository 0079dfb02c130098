"""Stands in for the driver, so that a test chooses which task ends when. Tasks run in-process."""

import os
import pickle

from swath.flow.channel import recipe_of
from swath.flow.source import FlowSource
from swath.flow.workflow_run import WorkflowRun
from swath.formats import spec
from swath.formats.causes import Cause
from swath.formats.log import Stream
from swath.model.configuration import Configuration
from swath.model.tasks import Outcome, Result
from swath.store.files.folder import FolderFiles
from swath.store.volumes.folder import Folder


class Bench:
    def __init__(self, *channels, configuration=None):
        self.said = []
        self.out = []  # tasks that were taken and have not ended
        self._values = []
        run = WorkflowRun(
            configuration or Configuration(),
            os.getcwd(),
            FolderFiles(Folder(".swath")),
            self.said.append,
            reuse=True,
        )
        self.source = FlowSource(list(map(recipe_of, channels)), run, keep_results=True)
        self.source.start(self)

    def wake(self):
        pass

    def knows(self, key):
        return False

    def call_back_unstarted(self):
        pass

    def read(self, output, stream):
        return iter([self._values[output]] if stream is Stream.VALUE else [])

    def whole(self, output, stream):
        return b"".join(self.read(output, stream))

    def take(self, most=10_000):
        tasks = self.source.take(most)
        assert len(tasks) <= most
        self.out += tasks
        return tasks

    def end(self, task):
        """Make a Python task's call, and report how it went."""
        self.out.remove(task)
        program = pickle.loads(task.process.program)
        succeeded, value, _ = program(spec.decode(task.full_spec()).body)
        self._values.append(value)
        result = Result(None if succeeded else Cause.EXIT, output=len(self._values) - 1)
        self.source.finished(Outcome(task.process.name, task.index, result, 1))

    def run(self, choose=lambda tasks: tasks[-1], most=lambda: 10_000):
        """To the end; by default with the latest task first. Returns each channel's results."""
        idle_turns = 0
        while not self.source.is_done():
            self.take(most())
            idle_turns = 0 if self.out else idle_turns + 1
            assert idle_turns < 5, "it waits, and no task is out"
            if self.out:
                self.end(choose(self.out))
        assert not self.out
        return self.source.results()


def results(channel):
    return Bench(channel).run()[0]


def tasks_of(channel, **options):
    return Bench(channel, **options).take()


def keys(channel):
    return [task.key for task in tasks_of(channel)]
