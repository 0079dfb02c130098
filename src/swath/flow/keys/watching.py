"""Watches the files that count in keys though they are no inputs, and tells which a run changed."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import cache, partial

from swath.flow.keys.stamps import Stamps
from swath.model.tasks import Published, PublishedFiles

# Among the published files, a place that starts so is a note on a script. Its size is 1 if the
# script changed during the last run that named it.
_NOTE = "changed:"
_CURE = "hold the path as a str, or declare an output and publish it"


class FileWatch:
    """Looks at each such file when a process first needs it, and again at the end of the run."""

    def __init__(self, stamps: Stamps, published: PublishedFiles) -> None:
        self.upstream: Mapping[str, Collection[str]] = {}  # of each of the run's processes
        self._stamps = stamps
        self._published = published
        self._states: dict[tuple[str, str], bytes | None] = {}  # as first seen
        self._ran: dict[str, int] = defaultdict(int)
        self._scripts: dict[str, tuple[str, bytes | None]] = {}
        self._resolved = cache(os.path.realpath)

    def note_runs(self, process: str, count: int) -> None:
        self._ran[process] += count

    def progress_before(self, process: str) -> int:
        """Return a number that grows when a process upstream has run 1, 2, 4 and so on tasks.

        These may have written to a held path, so it is then time to look again.
        """
        return sum(self._ran[each].bit_length() for each in self.upstream[process])

    def state_of(self, process: str, path: str) -> bytes | None:
        """Return a held path's stamp, less what was published too late for the process to read."""
        state = self._look(process, path)
        self._states.setdefault((process, path), state)
        return state

    def add_script(self, process: str, path: str) -> None:
        if path not in self._scripts:
            self._scripts[path] = process, self._stamps.state_of(path)

    def changed_last_time(self, script: str) -> bool:
        """Say whether a script changed in the last run, so that a task may be what writes it."""
        note = self._published.at(_NOTE + script)
        return bool(note and note.size)

    def finish(self, say: Callable[[str], None], cure: str = _CURE) -> None:
        """Say which tasks will not be reused, and remember the scripts that have changed."""
        changed = [each for each, state in self._states.items() if self._look(*each) != state]
        for path, (process, state) in self._scripts.items():
            has_changed = self._stamps.state_of(path) != state
            changed += [(process, path)] * has_changed
            if has_changed != self.changed_last_time(path):
                self._published.add(_NOTE + path, Published(_NOTE + path, "", int(has_changed), ""))
        if changed:
            process, path = changed[0]
            if path in self._scripts:
                cure = "keep it in that task's own folder"
            say(
                f"{path} changed during the run. It counts in the key of {process}, which will "
                f"therefore run again next time. If a task writes it, {cure}."
            )

    def _look(self, process: str, path: str) -> bytes | None:
        return self._stamps.state_of(path, partial(self.is_result, process))

    def is_result(self, process: str, path: str) -> bool:
        """Say whether the workflow has published a file too late for the process to read it."""
        folder, name = os.path.split(path)
        entry = self._published.at(os.path.join(self._resolved(folder), name))
        if entry and entry.process in self.upstream and entry.process not in self.upstream[process]:
            with suppress(OSError):
                status = os.stat(path)
                return entry[2:] == (status.st_size, str(status.st_mtime_ns))
        return False
