"""This module carries out `stage_in` and `stage_out` for commands."""

import glob
import os
import re
from collections.abc import Sequence
from functools import partial
from shlex import join

from swath.buckets import is_url
from swath.commands.map.values import Row, Values
from swath.commands.template import CommandTemplate
from swath.formats import trees
from swath.formats.log import Stream
from swath.formats.paths import expand_path
from swath.formats.placing import put_in_place, staging_guard
from swath.formats.spec import Copy, Item, Pattern, Spec, decode_outputs
from swath.model.errors import SwathError, explaining
from swath.model.settings import Settings
from swath.model.tasks import DriverLink, Outcome, StoredFiles

# Judged before values are filled in, so that no value can turn a path into another host's.
_REMOTE = re.compile(r"(?:[^/:{]|\{[^{}]*\})+:")
_ARRIVALS = ".swath-inputs"
_ITEM_IN_KEY = "Item(name={!r}, path={!r}, packed=b'', start=0, length=None, lineage='')"

_Path = tuple[CommandTemplate, bool]  # with whether it is on another host


class Staging:
    """Staging decides which files a command takes to its scratch folder and back, and who copies.

    The node copies the files that it sees or that are on another host. The others travel as a
    workflow's inputs and outputs do, and the driver puts the outputs in their places.
    """

    def __init__(
        self, settings: Settings, values: Values, folder: str, files: StoredFiles | None
    ) -> None:
        """Parse the paths. `files` is given if the nodes do not see the caller's files."""
        self._inputs = _paths("stage_in", settings.stage_in, values)
        self._outputs = _paths("stage_out", settings.stage_out, values)
        self._folder = folder
        self._files = files
        self._awaited: dict[int, tuple[list[Copy], list[Copy]]] = {}  # each task's in and out

    def add_to(self, task: Spec, index: int, row: Row) -> Spec:
        inputs = self._copies("stage_in", self._inputs, row, index)
        outputs = self._copies("stage_out", self._outputs, row, index)
        if folders := sorted({os.path.dirname(copy.name) for copy in outputs} - {""}):
            task = task._replace(body=os.fsencode(f"mkdir -p -- {join(folders)}; ") + task.body)
        if not self._files:
            return task._replace(stage_in=inputs, stage_out=outputs)
        sent, given = [], list(inputs)
        for position, copy in enumerate(inputs):
            if not copy.remote:
                if not os.path.exists(copy.place):
                    raise SwathError(f"stage_in: there is no {copy.place} to send.")
                sent.append(Item(f"{_ARRIVALS}/{position}", copy.place))
                inputs[position] = Copy(copy.name, sent[-1].name)
        returned = [copy for copy in outputs if not copy.remote]
        self._awaited[index] = given, returned
        return task._replace(
            inputs=sent,
            outputs=[Pattern(glob.escape(copy.name)) for copy in returned],
            stage_in=inputs,
            stage_out=[copy for copy in outputs if copy.remote],
        )

    def in_key(self, task: Spec) -> bytes:
        """Return what a task's files count as in its key. Stores hold keys of this very text."""
        items = [_ITEM_IN_KEY.format(item.name, item.path) for item in task.inputs]
        inputs = f"[{', '.join(items)}]" if self._files else "()"
        return os.fsencode(f"({inputs}, {repr(task[4:7])[1:]}")

    def deliver(self, outcome: Outcome, link: DriverLink) -> None:
        given, returned = self._awaited.pop(outcome.index, ([], []))
        if not (self._files and returned) or outcome.result.cause:
            return
        guard = staging_guard(self._files.locate(""), given, returned)
        matches = decode_outputs(b"".join(link.read(outcome.result.output, Stream.FILES)))
        for (_, place, _), (item,) in zip(returned, matches, strict=True):
            try:
                put_in_place(place, partial(self._write, item), guard)
            except OSError as error:
                raise SwathError(
                    f"stage_out: cannot write {place}: {error.strerror or error}. "
                    "Mend that, and run again with --resume."
                ) from None

    def _write(self, item: Item, path: str) -> None:
        assert self._files
        if item.packed:
            trees.unpack(item.packed, path, item.modified_ns)
        elif self._files.confirmed(item):
            self._files.copy_to(item.path, path)
        else:
            raise SwathError(
                f"stage_out: the store's copy of {item.name} is gone or has changed. "
                "Run again without --resume."
            )

    def _copies(self, setting: str, paths: Sequence[_Path], row: Row, index: int) -> list[Copy]:
        copies: dict[str, Copy] = {}
        filled = ((path, remote) for each, remote in paths for path in each.paths(row, index + 1))
        for typed, remote in filled:
            path = typed.rstrip("/")
            name = os.path.normpath(path.partition(":")[2] if remote else os.path.expanduser(path))
            if remote or name.startswith(("/", "../")):
                name = os.path.basename(name)
            if name in ("", ".", ".."):
                raise SwathError(f"{setting}: {path!r} does not end in a file's or folder's name.")
            place = path if remote else os.path.join(self._folder, os.path.expanduser(path))
            if (other := copies.setdefault(name, Copy(name, place, remote))).place != place:
                raise SwathError(
                    f"{setting}: {other.place} and {place} would both be {name!r} in the "
                    "command's folder. Give one of them by a relative path, which is kept."
                )
        return list(copies.values())


def _paths(setting: str, texts: Sequence[str], values: Values) -> list[_Path]:
    """Parse a setting's paths into templates."""
    for text in texts:
        if "://" in text and not is_url(text):
            raise SwathError(
                f"{setting}: {text} is a URL, but not s3:// or gs://. "
                "Give one of those, a path, or host:path as for scp."
            )
    with explaining(setting):
        expanded = [expand_path(text, _as_text) for text in texts]
    parse = partial(
        CommandTemplate, columns=values.columns, append=False, is_path=True, spread=values.spread
    )
    return [(parse(t, values.width), bool(_REMOTE.match(t))) for t in expanded if values.width]


def _as_text(value: str) -> str:
    """Keep braces in a variable's value from being read as a placeholder."""
    return re.sub(r"\{[^{}]*\}", r"{\g<0>}", value)
