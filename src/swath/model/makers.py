"""This module ties an output to the success that made it, in keys and where it is published."""

import json
import os
from typing import NamedTuple

from swath.formats.spec import Item
from swath.model.tasks import Published, PublishedFiles, Record, make_key

_NOTE = "//maker"  # follows the output's place, as it can follow no resolved path


class Maker(NamedTuple):
    """A maker is the task that made an output."""

    process: str
    name: str  # of the output, in the task's folder
    record: Record


def identity_of_output(key: bytes, item: Item) -> bytes:
    """Return what an output of the task with this key counts as in later keys."""
    # A task need not give the same each time. So a small file counts by its bytes too, and a
    # large one by the execution that first made it.
    first = item.lineage.partition(":")[0]
    if first.startswith("="):
        return bytes.fromhex(first[1:])
    return make_key(key, os.fsencode(item.name), first.encode() or item.packed)


def note_maker(published: PublishedFiles, output: str, maker: Maker, *, is_new: bool) -> None:
    """Note the maker. Unless the output `is_new`, an earlier run has most likely done so."""
    if is_new or maker_of(published, output) != maker:
        note, details = output + _NOTE, json.dumps([maker.name, *maker.record])
        published.add(note, Published(note, maker.process, 0, details))


def maker_of(published: PublishedFiles, output: str) -> Maker | None:
    if not (note := published.at(output + _NOTE)):
        return None
    name, *record = json.loads(note.version)
    return Maker(note.process, name, Record(*record))
