"""Describes the tasks of one process for the journal. See `model.origins`."""

import os
from collections.abc import Iterable, Sequence

from swath.flow.files import Content, File, Given, Names, content_of
from swath.flow.keys.parts import KeyMaker, short_digest, storable
from swath.flow.results.contents import Concatenation, FilePart, Produced
from swath.flow.workflow_run import FlowTask
from swath.model.origins import Input, Origin, Origins, pack

After = list[tuple[str, int | None]]


class OriginMaker:
    """Makes the origins of one process's tasks, and gives what they share only once."""

    def __init__(self, keys: KeyMaker, after: After) -> None:
        """`after` has the processes whose values may be among the keyword arguments."""
        self._stamps = keys.stamps
        self._keys = keys
        self._after = after
        self._has_given_shared = False
        self._given_joined: set[bytes] = set()
        self._joined: dict[bytes, bytes] = {}  # those that are yet to be given

    def of(self, tasks: Sequence[FlowTask], afters: Iterable[After]) -> Origins:
        keys, shared = self._keys, b""
        if not self._has_given_shared:
            inputs = self._inputs(keys.reach.constants.files, {})
            shared = pack(
                [Origin(keys.shared_digests(), inputs, self._after, keys.function_text())]
            )
            self._has_given_shared = True
        origins = [
            Origin(keys.digests(task), self._inputs(task.files, task.names), after)
            for task, after in zip(tasks, afters, strict=False)
        ]
        joined, self._joined = self._joined, {}
        return Origins(pack(origins), shared, joined)

    def _inputs(self, files: Sequence[File], names: Names) -> list[Input]:
        if not files:
            return []
        return [self._input(names.get(file, file.name), content_of(file)) for file in files]

    def _input(self, name: str, content: Content) -> Input:
        name, digest = storable(name), short_digest([content.identity(self._stamps)])
        while isinstance(content, FilePart):
            content = content.whole
        if isinstance(content, Given):
            return Input(name, digest, os.fsencode(content.path))
        if isinstance(content, Produced):
            return Input(name, digest, key=content.made_by)
        assert isinstance(content, Concatenation)
        key = content.identity(self._stamps)
        if key not in self._given_joined:
            self._given_joined.add(key)
            inputs = [self._input(each.name, each) for each in content.contents]
            self._joined[key] = pack([Origin({}, inputs)])
        return Input(name, digest, key=key)
