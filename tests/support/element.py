"""Runs specs in the runner's archive as one element, with no driver."""

import shutil
import tempfile
from pathlib import Path

from swath.formats import frames, log, spec
from swath.formats.manifest import Budget, Entry, Header, Kind, Layout
from swath.runner.archive import Archive
from swath.runner.debug import Order

_SALT = 7


class Element:
    """`changes` are fields of the manifest's header."""

    def __init__(self, user, tasks, **changes):
        self._user = user
        self.store = Path(tempfile.mkdtemp(dir=user.folder.parent))
        header = Header(
            *(1, _SALT, 0.0, Kind.COMMAND, str(user.folder), None, {}, 1, None, 0, None, 1),
            *(Budget(), None, user.python, [], b""),
        )._replace(**changes)
        entries = [Entry(n, n, 1, spec.encode(task)) for n, task in enumerate(tasks)]
        layout = Layout(header, [[len(entry.spec) for entry in entries]])
        (self.store / "manifest").write_bytes(b"".join(layout.encode(entries)))
        (self.store / "runner.pyz").write_bytes(Archive().build())
        (self.store / "logs").mkdir()

    def run(self):
        """Return the end of each task, in their order."""
        self._user.finish(self.start())
        return self.ends()

    def start(self):
        words = shutil.which("bash"), self.store, "logs", "manifest", "0", "0", "job"
        return self._user.start(self._user.python, "-I", "-S", self.store / "runner.pyz", *words)

    def records(self):
        logs = b"".join(path.read_bytes() for path in (self.store / "logs").glob("*.log"))
        return [log.decode(body)[2] for _, body in frames.scan(logs, _SALT)]

    def ends(self):
        records = self.records()
        ends = sorted(each for each in records if type(each) is log.TaskEnd)
        tails = {end.task: [b""] * len(log.Stream) for end in ends}
        for chunk in (each for each in records if type(each) is log.Chunk):
            tails[chunk.task][chunk.stream] += chunk.data
        return [
            end._replace(tails=tuple(map(bytes.__add__, tails[end.task], end.tails)))
            for end in ends
        ]

    def debug(self, task):
        place = str(self.store), "manifest", 0, 0, task
        order = Order(*place, [], str(self._user.folder), self._user.python, None, False, False)
        return self._runner("debug", order.as_word())

    def _runner(self, *words):
        return self._user.run(self._user.python, "-I", "-S", self.store / "runner.pyz", *words)


def printed(ends):
    return [end.tails[log.Stream.STDOUT].decode() for end in ends]
