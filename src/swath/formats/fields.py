"""Joins byte strings into one, which starts with their count and lengths, and splits it again."""

import struct
from collections.abc import Sequence

PAIR = struct.Struct("<IQQ")  # how `join` begins two fields


def join(fields: Sequence[bytes]) -> bytes:
    lengths = struct.pack(f"<I{len(fields)}Q", len(fields), *map(len, fields))
    return b"".join((lengths, *fields))


def joined_size(fields: Sequence[bytes]) -> int:
    return 4 + 8 * len(fields) + sum(map(len, fields))


def split(data: bytes) -> list[bytes]:
    (count,) = struct.unpack_from("<I", data)
    offset = 4 + 8 * count
    fields = []
    for length in struct.unpack_from(f"<{count}Q", data, 4):
        fields.append(data[offset : offset + length])
        offset += length
    return fields
