"""Records carry their later fields where an early reader does not look."""

import json
import struct

import pytest

from swath.formats import log

WRITER = log.Writer(1, 2, 3)


@pytest.mark.parametrize(
    "record",
    [
        log.ElementStart(1.0, "node1", "7 "),
        log.ElementStart(1.0, "node1", "7", pack=128),
        log.Pulse(1.0),
        log.Pulse(1.0, (0, 32)),
        log.HandBack(3),
        log.HandBack(3, lingers=120.0),
        log.ElementEnd(1.0, 15),
        log.ElementEnd(1.0, 0, goes_on=True),
    ],
)
def test_a_record_comes_back_as_it_was(record):
    assert log.decode(log.encode(WRITER, 4, record)) == (WRITER, 4, record)


def test_an_elements_start_has_only_the_keys_that_an_early_reader_takes():
    body = log.encode(WRITER, 0, log.ElementStart(1.0, "node1", "7", pack=4))
    described = json.loads(body[struct.calcsize("<BQIII") :])
    assert list(described) == ["time", "host", "job", "version", "homeless"]
