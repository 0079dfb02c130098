"""This module is the task source of `swath map`.

A command runs again unless `--resume` is given. With it, a command runs again if:

- its key has changed: its expanded text, its folder or host, its `conda`, or what it stages;
- it has no success, or it did not succeed in the latest run that had it at the same position;
- equal commands of this run have used up its successes; or
- the log that holds its output is gone or damaged.
"""

import os
from collections.abc import Sequence

from swath.commands.map.by_lines import LinePrinting
from swath.commands.map.values import Row, Values
from swath.commands.ordered_source import UNFINISHED, OrderedSource
from swath.commands.place import Place
from swath.commands.template import CommandTemplate
from swath.formats import spec
from swath.formats.manifest import Kind
from swath.model.conda import read_conda
from swath.model.configuration import Configuration
from swath.model.errors import say
from swath.model.feed import Feed, ThreadFeed
from swath.model.project import UNMOVED, Project
from swath.model.rules import resources_by_attempt
from swath.model.settings import refuse_placeholders
from swath.model.tasks import DriverLink, Outcome, ProcessInfo, StoredFiles, Task, make_key
from swath.tables.columns import find_column


class MapSource(OrderedSource[Row]):
    """The map source runs one command for each row of values, and prints the outputs."""

    def __init__(
        self,
        command: str,
        values: Values,
        configuration: Configuration,
        folder: str,
        *,
        resume: bool,
        ordered: bool,
        tags: bool = False,
        follows_output: bool = False,
        prints: bool = True,
        files: StoredFiles | None = None,
        project: Project = UNMOVED,
    ) -> None:
        """Check the command. If it is empty, each row is a command. See `Staging` for `files`."""
        settings = configuration.settings
        refuse_placeholders(
            settings, lambda name: find_column(values.columns, name) is not None, in_check=False
        )
        self._staging = None
        if settings.stage_in or settings.stage_out:
            from swath.commands.map.staging import Staging

            self._staging = Staging(settings, values, folder, files)
        self._process = ProcessInfo(
            "map",
            settings,
            Kind.COMMAND,
            in_scratch=bool(self._staging),
            conda=read_conda(settings),
        )
        self._resources = resources_by_attempt(settings, configuration.rules)
        self._command = _template(command, values, append=True)
        self._check = _template(settings.check_command, values, append=False)
        if values.columns and self._command and not self._command.names_a_column:
            names = ", ".join(values.columns[:5]) + ", ..." * (len(values.columns) > 5)
            say(f"the table's first row is its header, and gives no task: {names}")
        self._place = Place(folder, settings.host, project)
        self._resume = resume
        self._prints = prints  # a detached run has no outputs here, and needs no thread for them
        feed = (ThreadFeed if values.length is None else Feed)(values.rows())
        by_lines = tags or follows_output
        super().__init__(feed, ordered and not by_lines)
        self.follows_output = follows_output
        self._lines = LinePrinting(self._printer, tags=tags, ordered=ordered) if by_lines else None

    def start(self, link: DriverLink) -> None:
        self._link = link
        if self._prints:
            self._printer.start(link.read, link.wake)
        self._feed.start(link.wake)

    def wrote(self, process: str, index: int, outputs: Sequence[int], *, has_ended: bool) -> None:
        assert self._lines
        self._lines.wrote(index, outputs, has_ended=has_ended)

    def finished(self, outcome: Outcome) -> None:
        self._finished += 1
        if self._staging:
            self._staging.deliver(outcome, self._link)
        if self._lines:
            self._lines.finished(outcome.index, outcome.result.output)
        elif self._ordered:
            self._print_in_turn(outcome)
        else:
            self._printer.print(outcome.result.output)

    def print_the_rest(self) -> None:
        """Finish printing, also the output that waits behind a task that will never finish."""
        for output in self._outputs[self._printed :]:
            if output != UNFINISHED:
                self._printer.print(output)
        if self._lines:
            self._lines.print_the_rest()
        self._printer.close()

    def _task(self, index: int, row: Row) -> Task:
        if self._lines:
            self._lines.begin(index, row)
        if self._command:
            shown, script = self._command.expand(row, index + 1)
        else:
            shown = script = " ".join(row)
        label = os.fsencode(shown)
        check = os.fsencode(self._check.expand(row, index + 1)[1]) if self._check else b""
        mounts = row if self._process.settings.container else ()
        task = spec.Spec(label, os.fsencode(script), check, mounts=mounts)
        key = make_key(b"command", *self._place.in_key(label))
        if self._staging:
            task = self._staging.add_to(task, index, row)
            # The command need not name its files.
            key = make_key(key, self._place.paths_in_key(self._staging.in_key(task)))
        if self._process.conda:
            key = make_key(key, self._process.conda.identity)
        encoded = spec.encode(task)
        return Task(self._process, index, encoded, self._resources, key, index, self._resume)


def _template(text: str, values: Values, *, append: bool) -> CommandTemplate | None:
    # An empty table has no columns to check the names against, and gives no tasks.
    if not (text and values.width):
        return None
    template = CommandTemplate(
        text, values.width, values.columns, append=append, spread=values.spread
    )
    template.check(values.known)
    return template
