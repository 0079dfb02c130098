"""Sends messages between swath and its agent as JSON, with any bytes following it raw.

They are not pickles, so that a cluster cannot make the caller's machine run code.
"""

import json
import struct
from typing import IO, Any

_LENGTH = struct.Struct("<I")
_BYTES = "\0"  # the one key of an object that stands for bytes; no name or path can equal it


def send(stream: IO[bytes], message: Any) -> None:
    blobs: list[bytes] = []

    def stand_in(blob: bytes) -> dict[str, int]:
        blobs.append(blob)
        return {_BYTES: len(blob)}

    text = json.dumps(message, default=stand_in).encode()
    stream.writelines([_LENGTH.pack(len(text)), text, *blobs])
    stream.flush()


def receive(stream: IO[bytes]) -> Any:
    """Return the next message. Raise EOFError unless all of it came."""

    def read(size: int) -> bytes:
        data = stream.read(size)
        if len(data) < size:
            raise EOFError
        return data

    text = read(*_LENGTH.unpack(read(_LENGTH.size)))
    return json.loads(text, object_hook=lambda it: read(it[_BYTES]) if _BYTES in it else it)
