"""Makes one slot's Python calls, and replaces its worker whenever a call has spoilt it."""

from __future__ import annotations

import math
import os
import signal

from ...formats.causes import Cause
from ...formats.log import CHUNK_BYTES, Stream
from ...formats.manifest import Entry
from ...formats.spec import Item, Spec, read_values, take_values
from .. import after_setup, clock
from ..children import Sink, send, to_own_stderr
from ..endings import CannotStart, Ending
from ..launcher import Launcher, Steps
from ..leftovers import processes
from ..storage.node_store import NodeStore
from .worker import HAD_CHILDREN, IS_LAST, REPLY
from .worker_link import WorkerLink, ending_of, first_request, request

_UNSETTLED = HAD_CHILDREN | IS_LAST
_CONTAINED_TAG = 0x5357415448
_EXIT_SECONDS = 5.0  # for a worker that is told to end


class Caller:
    """Passes calls to a worker, or to a container, and waits for what each leaves at work."""

    def __init__(self, launcher: Launcher, store: NodeStore) -> None:
        self._header = launcher.header
        self._launcher = launcher
        self._children = launcher.children
        self._environment = launcher.environment
        self._store = store
        self._worker: WorkerLink | None = None
        self._values: list[Item] = []  # that the present task shares with others
        self._known: set[int] = set()  # the processes that earlier calls left

    def lacks_worker(self) -> bool:
        if worker := self._worker:
            return worker.child.exit_code is not None or worker.is_confused or worker.is_closed
        return not self._launcher.container

    def start_worker(self, sink: Sink = to_own_stderr) -> Steps[None]:
        """Start a new worker. `sink` takes what it prints as it loads the function."""
        worker = yield from self._try_worker(sink)
        if not worker.reply and (safe := after_setup.for_python(self._launcher.environment)):
            self._environment = safe
            worker = yield from self._try_worker(sink)
        if not worker.reply:
            raise CannotStart(f"{worker.python} could not load the function, as shown above")

    def take_values(self, task: Spec) -> Spec:
        """Return the task without the inputs that are values, which are for its `call`."""
        task, self._values = take_values(task) if task.inputs else (task, [])
        return task

    @property
    def worker_for_series(self) -> WorkerLink | None:
        worker = self._worker
        return worker if worker and worker.takes_series and not self.lacks_worker() else None

    def call(
        self, entry: Entry, task: Spec, folder: str, sink: Sink, *, has_begun: bool = False
    ) -> Steps[Ending]:
        launcher, worker = self._launcher, self._worker
        if not worker:
            try:
                return (yield from self._call_contained(entry, task, folder, sink))
            except OSError as error:
                return Ending(Cause.START, 1, f"cannot pass the call to its container: {error}")
        try:
            if not has_begun:
                worker.ask(entry, task, folder, self._values, sink)
        except OSError as error:
            return Ending(Cause.START, 1, f"cannot read an argument from the store: {error}")
        in_time = yield from launcher.within_time(worker.child, worker.has_answered)
        self._children.drain(worker.child)
        if worker.is_confused:
            yield from launcher.end(worker.child)
            ending = Ending(Cause.EXIT, 1, "the call wrote to a descriptor that is swath's own")
        elif in_time and worker.reply:
            ending = worker.reply
            if worker.flags & _UNSETTLED:
                ending = yield from self._settle(worker, task, folder, ending)
        else:
            ending = yield from launcher.after_exit(worker.child, in_time)
            if ending.cause in (None, Cause.EXIT):
                ending = ending._replace(cause=Cause.EXIT, message="the call ended its interpreter")
        worker.detach()
        return ending

    def close(self) -> Steps[None]:
        """Let the worker end in its own way, which flushes files that calls left open."""
        if worker := self._worker:
            yield from self._let_end(worker)
            if worker.child.exit_code is None:
                self._children.signal(worker.child, signal.SIGKILL)
            self._children.close(worker.child)

    def _try_worker(self, sink: Sink) -> Steps[WorkerLink]:
        yield from self.close()
        os.chdir(self._header.folder)
        worker = self._worker = WorkerLink(self._launcher, self._environment, self._store, sink)
        self._launcher.let_go = worker.close
        while not worker.has_answered() and worker.child.exit_code is None:
            yield math.inf
        self._children.drain(worker.child)
        return worker

    def _let_end(self, worker: WorkerLink) -> Steps[None]:
        if not worker.is_closed:
            worker.close()
            give_up = clock.now() + _EXIT_SECONDS
            while worker.child.exit_code is None and clock.now() < give_up:
                yield give_up

    def _settle(self, worker: WorkerLink, task: Spec, folder: str, ending: Ending) -> Steps[Ending]:
        """Wait for the call's writers, and keep all else that it left from the next call."""
        child = worker.child

        def find() -> list[processes.LinuxProcess]:
            ending_worker = [child.pid] * (worker.is_closed and child.exit_code is None)
            return [
                *filter(None, map(processes.look_at, ending_worker)),
                *self._children.left_by(child),
            ]

        def on_writer(pid: int) -> None:
            if processes.link(pid, "fd/0") in processes.open_for_writing(child.pid).values():
                worker.close()  # only that ends its input

        if worker.flags & IS_LAST:
            yield from self._let_end(worker)
        found = {each.pid for each in find()}
        self._launcher.leftovers_seen += bool(found)
        has_outputs = task.outputs or task.check or self._header.keeps_stdout
        if not ending.cause and (found if has_outputs else found - self._known):
            from ..leftovers.writers import Leftovers

            awaited = child.stream_names() if self._header.keeps_stdout else ["", ""]
            leftovers = Leftovers(find, ["", *awaited], None, on_writer)
            verdict = yield from self._launcher.await_writers(child, leftovers, task, folder)
            if verdict.cause:
                ending = ending._replace(cause=verdict.cause, message=verdict.message)
        streams = set(filter(None, child.stream_names()))
        self._known = {each.pid for each in find()}
        self._children.drain(child)
        self._children.orphans.disown(child)
        if worker.is_closed:
            if child.exit_code is None:
                send(signal.SIGKILL, [child.pid])
            elif child.exit_code and not ending.cause and task.outputs:
                message = "its interpreter failed as it wrote out what the call had left open"
                return ending._replace(cause=Cause.EXIT, exit_code=child.exit_code, message=message)
        elif not processes.look_at(child.pid):  # without /proc, nothing is known of them
            yield from self._let_end(worker)
        elif any(streams.intersection(processes.open_for_writing(p).values()) for p in self._known):
            worker.renew_streams()
        return ending

    def _call_contained(self, entry: Entry, task: Spec, folder: str, sink: Sink) -> Steps[Ending]:
        """Run a new worker, since each call needs its own mounts. Files stand in for its pipes."""
        from ..containers.container import with_modules

        header, launcher = self._header, self._launcher
        assert launcher.container
        values = read_values(self._values, self._store.open)
        asked = request(header, _CONTAINED_TAG, entry, task, folder, b"", values)
        script = launcher.container.worker_script(first_request(header) + asked)
        task = with_modules(task, header)._replace(body=script)
        ending = yield from launcher.shell(task, folder, sink)
        if ending.cause not in (None, Cause.EXIT):
            return ending
        with open(f"{launcher.container.folder}/reply", "rb") as file:
            loaded, front = file.read(REPLY.size), file.read(REPLY.size)
            if not loaded:
                words = "the image's python3 could not load the function. It needs swath installed"
                return ending._replace(cause=Cause.START, message=words)
            if ending.cause or len(front) < REPLY.size or REPLY.unpack(front)[0] != _CONTAINED_TAG:
                return ending._replace(cause=Cause.EXIT, message="the call ended its interpreter")
            _, flags, cpu_seconds, peak, message_bytes, _ = REPLY.unpack(front)
            message = file.read(message_bytes)
            while piece := file.read(CHUNK_BYTES):
                sink(Stream.VALUE, piece)
        return ending_of(flags, cpu_seconds, peak, message)
