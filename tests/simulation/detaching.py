"""Sets up the real submitter and watchers of detached runs in the simulated world."""

import io
from contextlib import redirect_stderr
from types import SimpleNamespace
from typing import NamedTuple

from swath.api.runs import Runs
from swath.driver.detached.dependencies import Predecessors
from swath.driver.detached.launch import Launch
from swath.formats.causes import Cause
from swath.formats.log import Stream
from swath.state.tasks import TaskState
from swath.store.history import History
from tests.simulation import driving


class Verdict(NamedTuple):
    """A watcher has reported this end of a task."""

    cause: Cause | None
    attempt: int
    printed: bytes


class View(NamedTuple):
    """A watcher has reported this of a run."""

    verdicts: list[Verdict | None]  # by task, with None for one that has not ended
    is_closed: bool  # the verdicts are in a journal


class Process:
    """Is one `swath submit`, `status`, `wait` or `cancel`."""

    def __init__(self, stage, settings):
        self._stage = stage
        self._world = stage.world
        self.run = None  # the one that it has claimed
        self.lifetime, store = stage.start_process()
        settings = settings.replace(on="")  # the backend's name in `driving.claim`
        self._site = driving.site_of(settings, stage.commands, store, self.lifetime, stage.say)
        self._runs = Runs(SimpleNamespace(settings=settings), self._site)
        self._runs._clock = self.lifetime

    def submit(self, source, count, after, after_each, after_any):
        site, partner = self._site, after_each and after_each.exact
        predecessors = Predecessors(
            site, [r.exact for r in after], partner, [r.exact for r in after_any]
        )
        launch = Launch(site, source, predecessors, count)
        lease = driving.claim(self._world, site, adopt=False)
        self.run = lease.run
        self.lifetime.on_sleep = lambda: self._world.strikes("ctrl-c", 20) and launch.interrupt()
        try:
            launch.run(lease)
        finally:
            self.lifetime.exit()

    def status(self, run):
        with redirect_stderr(io.StringIO()):
            return _view(self._runs.history(run))

    def wait(self, runs, timeout, between_looks):
        with redirect_stderr(io.StringIO()):
            histories, _ = self._runs.wait(runs, (), timeout, lambda _: between_looks())
            return list(map(self._checked_view, histories))

    def cancel(self, run):
        with redirect_stderr(io.StringIO()):
            try:
                self._runs.cancel(run)
            finally:
                self.lifetime.exit()

    def _checked_view(self, history):
        """A replay of a closed run must equal the state in which a watcher saw it end."""
        replay = History(self._stage.look_at_store(), history.run, 0)
        if not replay.is_closed:  # the store was full
            return _view(history)
        view = _view(replay)
        assert view.verdicts == _view(history).verdicts, "a replay has other verdicts"
        assert replay.run_state.retries == history.run_state.retries, "a replay has other retries"
        # A full store may have kept it from recording the end, before somebody cancelled the run.
        was_overtaken = self._stage.world.faults["store is full"] and replay.state == "cancelled"
        assert replay.state == history.state or was_overtaken, "a replay has another ending"
        return view


def _view(history):
    def verdict(row):
        if row.state is TaskState.DONE:
            printed = b"".join(history.outputs.read(row.result.output, Stream.STDOUT))
            return Verdict(None, row.attempt, printed)
        if row.state is TaskState.FAILED:
            return Verdict(row.result.cause, row.attempt, b"")
        return Verdict(Cause.CANCELLED, 0, b"") if row.state is TaskState.CANCELLED else None

    return View(list(map(verdict, history.tasks())), history.is_closed)
