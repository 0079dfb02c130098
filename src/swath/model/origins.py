"""An origin says what a workflow's task was made of: the parts of its key, and its inputs.

Journals keep one for each task that runs. They tell why a task runs again, and where a file came
from. Stores hold the order of these fields, so a new one comes last and has a default.
"""

import zlib
from collections.abc import Sequence

from msgspec import Struct, msgpack


class Input(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """An input is a file that a task took. Part of a file has the path or the key of the whole."""

    name: str  # in the task's folder
    digest: int  # of what it counts as in the key
    path: bytes = b""  # of a user's own file: absolute, or a URL
    key: bytes = b""  # of the task that made it, or else one of `Origins.joined`


class Origin(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """This describes one task, or what all the tasks of a process share."""

    parts: dict[str, int]  # a short digest for each name that `flow.keys.parts` lists
    inputs: list[Input] = []
    # The tasks of the same run whose values may be among its arguments, each by its process and
    # its `Task.place`. Without a place, it may be any task of that process.
    after: list[tuple[str, int | None]] = []
    function: str = ""  # the text of a Python process, for people to read


class Origins(Struct, frozen=True, array_like=True, omit_defaults=True):
    """This holds the origins of some tasks of one process, packed until somebody asks.

    A driver stores the last two fields only with the first tasks that need them.
    """

    tasks: bytes
    shared: bytes = b""
    joined: dict[bytes, bytes] = {}  # by its key, the inputs that a file was joined from


_DECODER = msgpack.Decoder(list[Origin])


def pack(origins: Sequence[Origin]) -> bytes:
    return zlib.compress(msgpack.encode(origins), 1)


def unpack(data: bytes) -> list[Origin]:
    return _DECODER.decode(zlib.decompress(data)) if data else []
