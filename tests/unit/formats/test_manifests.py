"""A damaged manifest is refused in one way, whichever bytes are wrong."""

import json
import struct

import pytest

from swath.formats import fields
from swath.formats.manifest import Budget, Entry, Header, Kind, Layout, ManifestError, Slice

HEADER = Header(
    1, 2, 3.0, Kind.CALL, "/here", None, {}, 1, None, 0, None, 1, Budget(), None, "", [], b"program"
)._replace(keeps_stdout=True)
EARLY_FIELDS = Header._fields[: Header._fields.index("keeps_stdout")]
ENTRIES = [Entry(0, 0, 1, b"first"), Entry(1, 1, 1, b"second")]
LATER = {"grace_seconds": 120.0, "whole_node": True, "nodes": 4, "avoid": ("node1",)}
HEADER = HEADER._replace(**LATER)
WHOLE = b"".join(Layout(HEADER, [[5, 6]]).encode(ENTRIES))


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "manifest").write_bytes(data)
        with open(tmp_path / "manifest", "rb") as file:
            group = Slice(file, 0, 0)
            return group.header, [group.next_entry().spec for _ in range(group.count)]

    return read


def unsealed(described):
    head = fields.join([described, b"program"])
    return struct.pack("<8sIIQ", b"SWATHMAN", 1, 1, len(head)) + head + bytes(12)


def described(**changes):
    values = {name: getattr(HEADER, name) for name in EARLY_FIELDS}
    return json.dumps({**values, "program": None, **changes}).encode()


def test_a_manifest_is_read_with_or_without_a_seal(read):
    assert read(WHOLE) == (HEADER, [b"first", b"second"])
    assert read(unsealed(described())) == (Header(*HEADER[: len(EARLY_FIELDS)]), [])


def test_an_early_reader_finds_only_the_fields_that_it_knows():
    head = WHOLE[struct.calcsize("<8sIIQ") :]
    assert fields.split(head) == [described(), b"program"]


def test_no_wrong_byte_changes_a_header_or_a_task(read):
    refused = 0
    for at in range(len(WHOLE)):
        with pytest.raises(ManifestError):
            read(WHOLE[:at])
        try:
            header, specs = read(WHOLE[:at] + bytes([WHOLE[at] ^ 0xF0]) + WHOLE[at + 1 :])
        except ManifestError:
            refused += 1
        else:
            assert (header, specs) == (HEADER, [b"first", b"second"])
    assert refused > 0.9 * len(WHOLE)


@pytest.mark.parametrize(
    "text",
    [
        b"\xff",
        b"[]",
        b"{}",
        b"[" * 100_000,
        described(kind="other"),
        described(budget=1),
        described(chain=[1]),
        described(chain={"a": 1}),
        described(container=[1]),
    ],
    ids=lambda text: str(len(text)),
)
def test_a_header_without_a_seal_may_hold_anything(read, text):
    with pytest.raises(ManifestError, match="header is damaged"):
        read(unsealed(text))
