"""The task source of `swath chunk`: one command for each part of a file, merged in order."""

import os
from array import array
from collections.abc import Iterator

from swath.commands.chunk_input import ChunkInput
from swath.commands.chunk_output import ChunkOutput, OneHeader
from swath.commands.cuts import Cutting, Part, cut
from swath.commands.printer import Printer
from swath.formats import spec
from swath.formats.manifest import Kind
from swath.formats.spec import Item
from swath.model.configuration import Configuration
from swath.model.feed import ThreadFeed
from swath.model.hosts import place_in_key
from swath.model.rules import resources_by_attempt
from swath.model.tasks import Link, Outcome, Process, Task, make_key

_NO_SUCCESS = -1


class ChunkSource:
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
        self._feed = ThreadFeed(self._parts)
        self._printer: Printer | None = None
        self._tickets = array("q")  # by task
        self._finished = 0
        self._printed = 0

    def start(self, link: Link) -> None:
        if self._output:
            self._output.open()
            self._printer = Printer(self._output.descriptor, self._output.name)
            self._printer.start(OneHeader(link) if self._cutting.header else link)
        self._feed.start(link.wake)

    def take(self, most: int) -> list[Task]:
        parts = self._feed.take(most)
        first = len(self._tickets)
        self._tickets.extend([_NO_SUCCESS] * len(parts))
        return [self._task(index, part) for index, part in enumerate(parts, first)]

    def more_can_come(self, process: str) -> bool:
        return not self._feed.exhausted

    def finished(self, outcome: Outcome) -> None:
        self._finished += 1
        tickets = self._tickets
        if not outcome.result.cause:
            tickets[outcome.index] = outcome.result.output
        while self._printer and self._printed < len(tickets):
            if tickets[self._printed] == _NO_SUCCESS:
                break
            self._printer.print(tickets[self._printed])
            self._printed += 1

    def is_done(self) -> bool:
        if self._printer:
            self._printer.raise_if_broken()
        return self._feed.exhausted and self._finished == len(self._tickets)

    def objection(self, outcome: Outcome) -> None:
        return None

    def still_wants(self, process: str, index: int) -> bool:
        return True

    def finish_output(self) -> None:
        if not (self._printer and self._output):
            return
        self._printer.close()
        if self._feed.exhausted and self._printed == len(self._tickets):
            self._whole.check_unchanged()
            self._output.keep()

    def discard_unfinished_output(self) -> None:
        if self._printer and self._output:
            self._output.discard()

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
