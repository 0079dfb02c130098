"""A spec describes one task to the runner, with the files that go in and come out."""

import json
import os
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, Optional

from . import fields

if TYPE_CHECKING:  # most elements do without it
    from .checksums import Checksums
else:
    Checksums = tuple

PACKED_BYTES = 64 * 1024  # how much of a task's output files may travel inside records
LABEL_BYTES = 4096
OR = "//"  # between the alternatives of an output's glob, since no tidy path has it
# A large value that calls share is an input, named by this and a digest of the value.
VALUE_PREFIX = ".swath-value-"


class Item(NamedTuple):
    """An item is a file or folder, which either lies at `path` or travels here as `packed`."""

    name: str  # relative to the task's folder
    path: str = ""  # absolute, or relative to the store
    packed: bytes = b""  # see `trees`
    start: int = 0  # with `length`, the range of `path` that is meant
    length: Optional[int] = None
    lineage: str = ""  # of a stored output: the execution that first made it
    modified_ns: int = 0  # of its newest file, for a copy that has no time of its own to keep
    checksums: Optional[Checksums] = None  # of a stored file, unless an early release stored it
    copied: bool = False  # a task gets a copy of its own, and not a link


class Pattern(NamedTuple):
    """A pattern is a declared output, which must have between `least` and `most` matches."""

    glob: str
    least: int = 1
    most: Optional[int] = 1
    # Given when the task runs only to replace outputs that are gone: for all, or in JSON by name.
    lineage: str = ""


class Copy(NamedTuple):
    """A copy is a file or folder that the node itself stages in or out."""

    name: str  # relative to the task's folder
    place: str  # an absolute path, or host:path if it is remote
    remote: bool = False


class ContainerChoice(NamedTuple):
    """Says in which image the runner starts a task, and how."""

    image: str  # a reference, a .sif file or a folder
    options: list[str]
    engine: Optional[str]  # None is the first that the node has
    cache: str  # a folder that all nodes see, for what they pull; or ""


class Checkpoint(NamedTuple):
    """Says where a task's checkpoint lies, and what to do with it. See `checkpoints`."""

    home: str  # relative to the store
    owner: int = 0  # how often it has passed to another run
    place: int = 0  # tells equal tasks apart
    kept: bool = False  # the driver removes it, since a success has yet to be checked there
    replaces: Sequence[str] = ()  # marks to create in older homes, once the task has got anywhere
    time_left: str = ""  # for a detached task, this and the next are its backend's lines of bash
    requeue: str = ""


class Spec(NamedTuple):
    """A spec holds what is one task's own. The manifest's header holds what its array shares."""

    label: bytes  # what people are shown
    body: bytes  # a script, or what the process's program is called with
    check: bytes = b""  # a script that must succeed afterwards
    inputs: Sequence[Item] = ()
    outputs: Sequence[Pattern] = ()
    stage_in: Sequence[Copy] = ()
    stage_out: Sequence[Copy] = ()
    mounts: Sequence[str] = ()  # what may be paths, which a container should then see
    piped: bool = False  # the inputs, one after another, are its standard input
    env: dict[str, str] = {}  # noqa: RUF012  # laid over its process's
    container: Optional[ContainerChoice] = None  # in place of its process's
    checkpoint: Optional[Checkpoint] = None
    # Its megabytes and seconds by attempt, where its array may ask for more. The last repeats.
    requests: Sequence[tuple[Optional[int], Optional[float]]] = ()
    warning: Optional[tuple[str, float]] = None  # a signal, and how long before its time limit

    def request_at(self, attempt: int) -> tuple[Optional[int], Optional[float]]:
        return self.requests[min(attempt, len(self.requests)) - 1]


def encode(spec: Spec) -> bytes:
    label, body = spec.label[:LABEL_BYTES], spec.body
    if not any(spec[2:]):
        return encode_plain(label, body)
    # Stores hold the bytes of specs, so `env` and `container` are left out unless they are set.
    described = json.dumps(spec[4:11] if spec.env or spec.container else spec[4:9]).encode()
    data = fields.join([label, body, spec.check, _encode_items(spec.inputs), described])
    # Behind the fields, where a reader that does not know of them never looks.
    data += json.dumps(spec.checkpoint).encode() if spec.checkpoint else b""
    if spec.requests or spec.warning:
        data += b"\n" + json.dumps([spec.requests, spec.warning]).encode()
    return data


def decode(data: bytes) -> Spec:
    count, label_bytes, _ = fields.PAIR.unpack_from(data)
    if count == 2:
        body_at = fields.PAIR.size + label_bytes
        return Spec(data[fields.PAIR.size : body_at], data[body_at:])
    label, body, check, inputs, described = parts = fields.split(data)
    task = Spec(label, body, check, _decode_items(inputs), *_decode_described(described))
    checkpoint, _, own = data[fields.joined_size(parts) :].partition(b"\n")
    if checkpoint:
        known = json.loads(checkpoint)[: len(Checkpoint._fields)]
        task = task._replace(checkpoint=Checkpoint(*known))
    if own:
        requests, warning, *_ = json.loads(own)
        task = task._replace(
            requests=list(map(tuple, requests)), warning=warning and tuple(warning)
        )
    return task


def is_plain(data: bytes) -> bool:
    """Say whether an encoded spec has only a label and a body."""
    return data.startswith(b"\2\0\0\0")


def plain_body(data: bytes) -> bytes:
    return data[fields.PAIR.size + fields.PAIR.unpack_from(data)[1] :]


def encode_plain(label: bytes, body: bytes) -> bytes:
    label = label[:LABEL_BYTES]
    return fields.PAIR.pack(2, len(label), len(body)) + label + body


@lru_cache(1)  # the tasks of a process mostly have the same
def _decode_described(described: bytes) -> tuple[Any, ...]:
    outputs, stage_in, stage_out, mounts, piped, *own = json.loads(described)
    env, container = own or ({}, None)
    patterns = [Pattern(*values) for values in outputs]
    copies = ([Copy(*values) for values in each] for each in (stage_in, stage_out))
    return patterns, *copies, mounts, piped, env, container and ContainerChoice(*container)


def decode_label(data: bytes) -> bytes:
    return fields.split(data)[0]


def encode_outputs(matches: Sequence[Sequence[Item]]) -> bytes:
    """Encode what each pattern matched, in the order of the patterns."""
    return fields.join([_encode_items(items) for items in matches])


def decode_outputs(data: bytes) -> list[list[Item]]:
    return [_decode_items(items) for items in fields.split(data)]


def take_values(task: Spec) -> tuple[Spec, list[Item]]:
    """Return the task with only those inputs that belong in its folder, and its shared values."""
    values = [item for item in task.inputs if item.name.startswith(VALUE_PREFIX)]
    if values:
        inputs = [item for item in task.inputs if not item.name.startswith(VALUE_PREFIX)]
        task = task._replace(inputs=inputs)
    return task, values


def read_values(items: Iterable[Item], open_stored: Callable[[str], BinaryIO]) -> list[bytes]:
    """Return the name of each shared value, and then its bytes. All are too large to pack."""
    parts = []
    for item in items:
        with open_stored(item.path) as file:
            parts += [item.name.encode(), file.read()]
    return parts


def _encode_items(items: Sequence[Item]) -> bytes:
    if not items:
        return fields.join(())
    parts: list[bytes] = []
    for item in items:
        span = b"" if item.length is None else b"%d %d" % (item.start, item.length)
        parts += os.fsencode(item.name), os.fsencode(item.path), item.packed, span
        parts.append(item.lineage.encode())
    # Behind the fields, where a reader that does not know of them never looks.
    more = [item[6:] for item in items]
    return fields.join(parts) + (json.dumps(more).encode() if any(map(any, more)) else b"")


def _decode_items(data: bytes) -> list[Item]:
    if not (parts := fields.split(data)):
        return []
    from .checksums import Checksums

    rest = data[fields.joined_size(parts) :]
    more = json.loads(rest) if rest else [(0, None, False)] * (len(parts) // 5)
    items = []
    for n, (modified_ns, sums, copied, *_) in enumerate(more):
        name, path, packed, span, lineage = parts[5 * n : 5 * n + 5]
        start, length = map(int, span.split()) if span else (0, None)
        place = os.fsdecode(name), os.fsdecode(path), packed, start, length
        checksums = sums and Checksums(*sums)
        items.append(Item(*place, lineage.decode(), modified_ns, checksums, copied))
    return items
