"""This module is the task source of `swath chunk`."""

import os
import re
from collections.abc import Callable, Iterator
from functools import partial

from swath.commands.chunk.cuts import Cutting, Part, cut
from swath.commands.chunk.input import ChunkInput
from swath.commands.chunk.merging import END, OneHeader
from swath.commands.chunk.output import ChunkOutput
from swath.commands.ordered_source import OrderedSource
from swath.commands.place import Place
from swath.commands.printer import Printer
from swath.commands.template import CommandTemplate
from swath.formats import spec
from swath.formats.manifest import Kind
from swath.model.conda import read_conda
from swath.model.configuration import Configuration
from swath.model.errors import SwathError, explaining
from swath.model.feed import ThreadFeed
from swath.model.project import UNMOVED, Project
from swath.model.rules import resources_by_attempt
from swath.model.settings import refuse_placeholders
from swath.model.slips import placeholder_in_shell, runs
from swath.model.tasks import DriverLink, Outcome, ProcessInfo, Task, make_key


class ChunkSource(OrderedSource[Part]):
    """The chunk source runs a command for each part of a file, and merges the outputs in order."""

    def __init__(
        self,
        command: str,
        whole: ChunkInput,
        cutting: Cutting,
        output: ChunkOutput | None,
        configuration: Configuration,
        folder: str,
        *,
        resume: bool,
        project: Project = UNMOVED,
    ) -> None:
        """Check the command and the settings. `output` is None for a dry run."""
        settings = configuration.settings
        if settings.on_error == "ignore":  # a result with a hole is never a success
            settings = settings.with_layer({"on_error": "finish"})
        refuse_placeholders(settings, in_check=False)
        # With a function for a check, the driver asks for an `objection` to each success.
        judged = settings.replace(check=self.objection)
        self._process = ProcessInfo("chunk", judged, Kind.COMMAND, conda=read_conda(settings))
        self._resources = resources_by_attempt(settings, configuration.rules)
        self._command = _template(command, "the command")
        self._check = _template(settings.check_command, "check")
        self._place = Place(folder, settings.host, project)
        self._change: str | None = None
        self._whole = whole
        self._cutting = cutting
        self._output = output
        self._resume = resume
        super().__init__(ThreadFeed(self._parts()))

    def start(self, link: DriverLink) -> None:
        if self._output:
            self._output.open()
            self._printer = Printer(self._output.descriptor, self._output.name)
            reader = OneHeader(link.read, self._whole.read) if self._cutting.header else link
            self._printer.start(reader.read, link.wake)
        self._feed.start(link.wake)

    def objection(self, outcome: Outcome) -> str | None:
        """Object if the input has changed, so that such a part is neither printed nor reused."""
        self._change = self._change or self._whole.change()
        return self._change

    def is_done(self) -> bool:
        self._stop_if_changed(self._change)
        return super().is_done()

    def finished(self, outcome: Outcome) -> None:
        self._finished += 1
        if outcome.result.cause:
            self.objection(outcome)  # which may be why it failed
        else:
            self._print_in_turn(outcome)

    def finish_output(self) -> None:
        if self._cutting.header:
            self._printer.print(END)
        self._printer.close()
        if self._output and self._feed.exhausted and self._dropped == self._taken:
            self._stop_if_changed(self._whole.change())
            self._output.keep()

    def _stop_if_changed(self, change: str | None) -> None:
        if change:
            raise SwathError(f"{change}. Run again once nothing writes or moves it.")

    def _parts(self) -> Iterator[Part]:
        whole = self._whole
        with explaining(f"cannot read {whole.name}", OSError), open(whole.local_path, "rb") as file:
            yield from cut(file, self._cutting)

    def _task(self, index: int, part: Part) -> Task:
        path = self._whole.path
        inputs = [spec.Item("part", path, start=part.start, length=part.length)]
        if part.header_bytes:
            inputs.insert(0, spec.Item("header", path, length=part.header_bytes))
        span = f"bytes {part.start:,} to {part.start + part.length:,} of {self._whole.name}"
        shown, script = map(os.fsencode, self._command(index + 1))
        check = os.fsencode(self._check(index + 1)[1])
        label = shown + os.fsencode(f"  # {span}")
        encoded = spec.encode(spec.Spec(label, script, check, inputs, piped=True))
        work = make_key(b"chunk", *self._place.in_key(script), self._place.paths_in_key(check))
        if self._process.conda:
            work = make_key(work, self._process.conda.identity)
        key = make_key(work, self._whole.identity, b"%d %d %d" % part)
        return Task(self._process, index, encoded, self._resources, key, index, self._resume)


def _template(text: str, what: str) -> Callable[[int], tuple[str, str]]:
    """Return what gives the command as it is shown and as it is run, from a part's number."""

    def is_in_a_path(name: str) -> bool:
        in_path = rf"(>\s*|[\w./])\{{{name}\}}|\{{{name}\}}[\w./]"
        return name.isidentifier() and bool(re.search(in_path, text))

    if found := placeholder_in_shell(re.sub(r"\{[#%]\}", "0", text), is_in_a_path):
        files = "$SWATH_IN and $SWATH_OUT" if what == "check" else "standard input, or /dev/stdin"
        raise SwathError(
            f"{what} has {found}, but chunk fills only {{#}}, the part's number, and {{%}}. "
            f"It gets the part as {files}. For literal braces, put them in single quotes."
        )
    if runs(text, "parallel|rush|swath"):  # their own {#}
        return lambda number: (text, text)
    return partial(CommandTemplate(text, 0, append=False).expand, ())
