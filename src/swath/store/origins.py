"""This module reads the origins of tasks from journals. See `model.origins`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from swath.model.origins import Input, Origin, unpack
from swath.model.tasks import KEY_BYTES
from swath.state.entries import Tasks
from swath.store.layout import RunName


class Recorded(NamedTuple):
    """This is what a run recorded of a task that it set out to run."""

    run: RunName
    task: int
    process: str
    key: bytes
    own: Origin
    shared: Origin
    joined: Mapping[bytes, bytes]

    @property
    def after(self) -> list[tuple[str, int | None]]:
        return self.shared.after + self.own.after

    def inputs(self) -> Iterator[Input]:
        """Yield all its inputs, with a joined file's members in the place of that file."""
        return self._unjoined([*self.shared.inputs, *self.own.inputs])

    def _unjoined(self, inputs: Sequence[Input]) -> Iterator[Input]:
        for each in inputs:
            if each.key in self.joined:
                yield from self._unjoined(unpack(self.joined[each.key])[0].inputs)
            else:
                yield each


class OriginReader:
    """This takes the `Tasks` entries of one run in order, since later ones build on the first."""

    def __init__(self, run: RunName) -> None:
        self._run = run
        self._shared: dict[str, Origin] = {}
        self._joined: dict[bytes, bytes] = {}

    def note(self, entry: Tasks) -> None:
        if entry.origins:
            self._shared.update((entry.process, each) for each in unpack(entry.origins.shared))
            self._joined |= entry.origins.joined

    def read(self, entry: Tasks) -> Iterator[Recorded]:
        """Yield the tasks of an entry that have origins. It must be the one that was noted last."""
        if not (entry.origins and (shared := self._shared.get(entry.process))):
            return
        origins = unpack(entry.origins.tasks)
        for n, own in enumerate(origins, len(entry.indices) - len(origins)):
            key = entry.keys[n * KEY_BYTES : (n + 1) * KEY_BYTES]
            yield Recorded(
                self._run, entry.first + n, entry.process, key, own, shared, self._joined
            )
