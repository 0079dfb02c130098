"""Finds the results that a move of the project has made wrong, as they name its former folder."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, pairwise

from swath.formats.log import Stream
from swath.formats.spec import PACKED_BYTES, decode_outputs
from swath.formats.walking import below
from swath.model.tasks import Result
from swath.sites.base import Site
from swath.store.logs.outputs import OutputReader

_MOST_FILES = 100  # of one stored folder


def names_former_folder(result: Result, site: Site, outputs: OutputReader) -> bool:
    """Say whether a success from before the project's last move has to be made again."""
    if not site.project.former:
        return False
    (log, _), _ = outputs.place(result.output)
    if log.partition("/logs/")[0] not in site.project.earlier_runs:
        return False
    return any(map(site.project.was_named_in, _pieces(result, site, outputs)))


def _pieces(result: Result, site: Site, outputs: OutputReader) -> Iterator[bytes]:
    """Yield what a task returned and printed, its small files, and the start of its large ones."""
    yield b"".join(outputs.read(result.output, Stream.VALUE))
    printed = chain([b""], outputs.read(result.output, Stream.STDOUT))
    yield from map(b"".join, pairwise(printed))  # a path may span two pieces
    described = b"".join(outputs.read(result.output, Stream.FILES))
    for item in chain.from_iterable(decode_outputs(described) if described else ()):
        yield item.packed
        with suppress(OSError):  # it has been removed
            listing = site.files.listing(item.path) if item.path else {}
            names = [name for name, member in listing.items() if member.size]
            for name in names[:_MOST_FILES]:
                with open(below(site.files.locate(item.path), name), "rb") as file:
                    yield file.read(PACKED_BYTES)
