"""The task source of `swath chunk`: one command for each part of a file, merged in order."""

import os
from collections.abc import Iterator

from swath.commands.chunk_input import ChunkInput
from swath.commands.chunk_output import ChunkOutput, OneHeader
from swath.commands.cuts import Cutting, Part, cut
from swath.commands.ordered_source import OrderedSource
from swath.commands.printer import Printer
from swath.formats import spec
from swath.formats.manifest import Kind
from swath.formats.spec import Item
from swath.model.configuration import Configuration
from swath.model.feed import ThreadFeed
from swath.model.hosts import place_in_key
from swath.model.rules import resources_by_attempt
from swath.model.tasks import Link, Outcome, Process, Task, make_key


class ChunkSource(OrderedSource[Part]):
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
    ) -> None:
        """`output` is None for a dry run."""
        settings = configuration.settings
        if settings.on_error == "ignore":  # a result with a hole is never a success
            settings = settings.with_layer({"on_error": "finish"})
        self._process = Process("chunk", settings, Kind.COMMAND)
        self._resources = resources_by_attempt(settings, configuration.rules)
        self._command = os.fsencode(command)
        self._check = os.fsencode(settings.check) if isinstance(settings.check, str) else b""
        self._key = make_key(
            b"chunk", place_in_key(folder, settings.host), self._command, self._check
        )
        self._whole = whole
        self._cutting = cutting
        self._output = output
        self._resume = resume
        self._writing: ChunkOutput | None = None  # once the run has started
        super().__init__(ThreadFeed(self._parts))

    def start(self, link: Link) -> None:
        if self._output:
            self._output.open()
            self._writing = self._output
            self._printer = Printer(self._output.descriptor, self._output.name)
            self._printer.start(OneHeader(link) if self._cutting.header else link)
        self._feed.start(link.wake)

    def finished(self, outcome: Outcome) -> None:
        self._finished += 1
        if not outcome.result.cause:
            self._print_in_turn(outcome)

    def finish_output(self) -> None:
        self._printer.close()
        if self._writing and self._feed.exhausted and self._printed == len(self._tickets):
            self._whole.check_unchanged()
            self._writing.keep()

    def discard_unfinished_output(self) -> None:
        if self._writing:
            self._writing.discard()

    def _parts(self) -> Iterator[Part]:
        try:
            with open(self._whole.local_path, "rb") as file:
                yield from cut(file, self._cutting)
        except OSError as error:
            raise self._whole.unreadable(error) from None

    def _task(self, index: int, part: Part) -> Task:
        path = self._whole.path
        inputs = [Item("part", path, start=part.start, length=part.length)]
        if part.header_bytes:
            inputs.insert(0, Item("header", path, length=part.header_bytes))
        span = f"bytes {part.start:,} to {part.start + part.length:,} of {self._whole.name}"
        label = self._command + os.fsencode(f"  # {span}")
        encoded = spec.encode(spec.Spec(label, self._command, self._check, inputs, piped=True))
        key = make_key(self._key, self._whole.identity, b"%d %d %d" % part)
        return Task(self._process, index, encoded, self._resources, key, index, self._resume)
