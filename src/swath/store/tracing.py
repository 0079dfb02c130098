"""Follows a result back through the tasks before it, to the user's own files.

A task's origin names the tasks before it as its own run knew them. That run's journal says where
the result of each lies, and so in which run it really ran. Nothing is unpickled.
"""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple
from zlib import crc32

from swath.formats.log import Stream
from swath.formats.manifest import Header, Kind
from swath.formats.spec import Item, decode_outputs
from swath.model.makers import identity_of_output
from swath.model.origins import Input
from swath.model.project import Project
from swath.model.tasks import Record
from swath.state.entries import Claim, Intent
from swath.store import journal
from swath.store.layout import RunName, Store
from swath.store.logs.outputs import OutputReader
from swath.store.task_index import Success, TaskIndex

# What `flow.specs.scripts.edit_guard` puts ahead of a script.
_GUARD = re.compile(rb"\A\[\[ \$\{SWATH_DEBUG_TASK-\} \]\] .*?exit 1; \}; ", re.DOTALL)
# What `flow.specs.interpreters.launcher` puts around one.
_INTERPRETED = re.compile(
    rb"(?P<exports>.*?)command -p cat > \S+ <<'(\w+)'\n(?P<script>.*)\n\2\nexec ", re.DOTALL
)
_NAMED_SCRIPT = "script "


class Ran(NamedTuple):
    """This is a task in the run that ran it."""

    run: RunName
    success: Success


class TracedInput(NamedTuple):
    """An input is the user's own file, a task's output, or joined from other files."""

    name: str
    path: str = ""
    maker: Ran | None = None
    members: "Inputs | None" = None


class Inputs(NamedTuple):
    """These are the first of a task's inputs, or of a joined file's members."""

    first: list[TracedInput]
    total: int


class Traced(NamedTuple):
    """This is all that the store knows of how one task made its result."""

    ran: Ran
    claim: Claim
    submitted: tuple[Intent, Header] | None = None  # None if its manifest is damaged
    call: str = ""
    variables: str = ""  # its arguments, as the line of bash that comes before its script
    script: str | None = None
    named_scripts: Sequence[str] = ()
    inputs: Inputs | None = None  # None if its run recorded no origins
    after: Sequence[tuple[str, Ran | None]] = ()  # whose values it took; None for any of a process


class Tracer:
    """Traces results. With `most`, it stops at so many tasks of a process, or inputs of a task."""

    def __init__(self, store: Store, project: Project, most: int | None = None) -> None:
        self.is_whole = True  # until something is left out for the sake of `most`
        self._project = project
        self._most = most
        self._outputs = OutputReader(store.volume)
        self._runs = {run.logs: run for run in store.runs()}
        self._index = cache(lambda run: TaskIndex(store, run))
        self._claim = cache(lambda run: journal.read_claim(store, run))
        self._with_key = cache(lambda run, key: self._index(run).with_key(key))
        self._by_digest = cache(self._makers_by_digest)
        self._queue: list[Ran] = []
        self._found: dict[Record, Ran | None] = {}
        self._counts: Counter[str] = Counter()
        self._whole_processes: set[tuple[RunName, str]] = set()

    def trace(self, record: Record) -> Iterator[Traced]:
        """Yield the task that left this record and those before it, or none if its run is gone."""
        self._follow(record)
        yield from map(self._describe, self._queue)

    def outputs_of(self, record: Record) -> list[Item]:
        if not (ran := self._find(record)):
            return []
        outputs = self._outputs
        output = outputs.output_ref(outputs.log_number(*record[:2]), ran.success.offsets)
        data = b"".join(outputs.read(output, Stream.FILES))
        return [item for items in decode_outputs(data) for item in items] if data else []

    def _find(self, record: Record) -> Ran | None:
        run = self._runs.get(record.log.rpartition("/")[0])
        # A removed run's name can come again, but not its salt.
        if run and (claim := self._claim(run)) and claim.salt == record.salt:
            success = self._index(run).success_at(record)
            return success and Ran(run, success)
        return None

    def _follow(self, record: Record) -> Ran | None:
        """Find a task, and have it described in its turn."""
        if record not in self._found:
            ran = self._found[record] = self._find(record)
            if ran and self._counts[ran.success.process] == self._most:
                self.is_whole = False
            elif ran:
                self._counts[ran.success.process] += 1
                self._queue.append(ran)
        return self._found[record]

    def _describe(self, ran: Ran) -> Traced:
        index, claim = self._index(ran.run), self._claim(ran.run)
        assert claim
        traced, origins = Traced(ran, claim), index.origins(ran.success.task)
        if submitted := index.submitted(ran.success.task):
            intent, header, task = submitted
            traced = traced._replace(submitted=(intent, header), call=os.fsdecode(task.label))
            if header.kind is not Kind.CALL:
                digest = origins[-1].parts.get("script") if origins else None
                variables, script = _split(_GUARD.sub(b"", task.body), digest)
                traced = traced._replace(variables=variables, script=script)
        if not origins:
            return traced
        if function := origins[0].function:
            traced = traced._replace(script=function)
        names = (name for name in origins[-1].parts if name.startswith(_NAMED_SCRIPT))
        paths = (name.removeprefix(_NAMED_SCRIPT) for name in names)
        return traced._replace(
            named_scripts=[self._project.now(path, ran.run.folder) for path in paths],
            inputs=self._inputs(ran, [each for origin in origins for each in origin.inputs]),
            after=[self._after(ran.run, *each) for origin in origins for each in origin.after],
        )

    def _inputs(self, taker: Ran, inputs: Sequence[Input]) -> Inputs:
        first = [self._input(taker, each) for each in inputs[: self._most]]
        self.is_whole &= len(first) == len(inputs)
        return Inputs(first, len(inputs))

    def _input(self, taker: Ran, given: Input) -> TracedInput:
        if given.path:
            path = self._project.now(os.fsdecode(given.path), taker.run.folder)
            return TracedInput(given.name, path)
        makers = self._with_key(taker.run, given.key)
        if not makers and (members := self._index(taker.run).joined_from(given.key)) is not None:
            return TracedInput(given.name, members=self._inputs(taker, members))
        if len(makers) > 1:  # equal tasks, which need not have made equal files
            makers = self._by_digest(taker.run, given.key).get(given.digest, makers)
        # A task whose files were gone has run again, perhaps only for a later taker.
        earlier = (record for task, record in makers if task < taker.success.task)
        record = next(earlier, makers[0][1] if makers else None)
        return TracedInput(given.name, maker=record and self._follow(record))

    def _makers_by_digest(self, run: RunName, key: bytes) -> dict[int, list[tuple[int, Record]]]:
        found: dict[int, list[tuple[int, Record]]] = {}
        for task, record in self._with_key(run, key):
            for item in self.outputs_of(record):
                found.setdefault(crc32(identity_of_output(key, item)), []).append((task, record))
        return found

    def _after(self, run: RunName, process: str, place: int | None) -> tuple[str, Ran | None]:
        if place is not None:
            records = self._index(run).of_process(process, place, 1)
            return process, self._follow(records[0]) if records else None
        if (run, process) not in self._whole_processes:
            self._whole_processes.add((run, process))
            for record in self._index(run).of_process(process, None, self._most and self._most + 1):
                self._follow(record)
        return process, None


def _split(body: bytes, digest: int | None) -> tuple[str, str]:
    """Return a task's variables and its script, which has this digest."""
    if (match := _INTERPRETED.match(body)) and crc32(match["script"]) == digest:
        return os.fsdecode(match["exports"]).rstrip(), os.fsdecode(match["script"])
    starts = (0, *(match.end() for match in re.finditer(b"; ", body)))
    start = next((at for at in reversed(starts) if crc32(memoryview(body)[at:]) == digest), 0)
    return os.fsdecode(body[:start].removesuffix(b"; ")), os.fsdecode(body[start:])
