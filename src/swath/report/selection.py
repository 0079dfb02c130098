"""This module reads --task and --process."""

import re
from typing import NamedTuple

from swath.model.errors import SwathError, did_you_mean
from swath.store.history import History, TaskRow


class Selection(NamedTuple):
    """A selection says which tasks a command is about. A field that is None matches all."""

    process: str | None = None
    source_index: int | None = None

    @classmethod
    def parse(cls, task: str | None, process: str | None) -> "Selection":
        """Read the two flags. `task` is an index, or a name as every view prints it."""
        if task is None:
            return cls(process)
        match = re.fullmatch(r"(\d{1,18})|(.+)\[(\d{1,18})\]", task.strip(), re.ASCII)
        if not match:
            raise SwathError(
                f"--task takes an index or a name, as in 3 or 'align[3]', not {task!r}."
            )
        if match[2] and process not in (None, match[2]):
            raise SwathError("--task and --process name different processes. Leave one out.")
        return cls(match[2] or process, int(match[1] or match[3]))

    def has(self, row: TaskRow) -> bool:
        return self.process in (None, row.process) and self.source_index in (None, row.source_index)

    def none_of(self, history: History) -> str:
        return f"no {'such ' * (self != Selection())}task of run {history.run}"

    def check(self, history: History) -> None:
        processes = {*history.feeders, *history.counts()}
        if self.process is not None and self.process not in processes:
            raise SwathError(
                f"run {history.run} has no process {self.process!r}. "
                + did_you_mean(self.process, processes)
            )
        if self.source_index is not None and not any(map(self.has, history.tasks())):
            within = f" in {self.process}" if self.process else ""
            raise SwathError(
                f"run {history.run} has no task {self.source_index}{within}. Tasks count from 0."
            )
