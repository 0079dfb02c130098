"""This module finds the files that a failed task left. See `formats.left_files`."""

from contextlib import suppress

from swath.formats.left_files import LeftFiles, decode
from swath.formats.log import Stream
from swath.model.errors import StoreError
from swath.model.tasks import Result
from swath.store.layout import Store
from swath.store.logs.outputs import OutputReader


def left_by(
    store: Store, outputs: OutputReader, failure: Result, *, check: bool = True
) -> LeftFiles | None:
    """Return what a failed attempt left, with its folder as the user can reach it.

    Without `check`, it takes on trust that they have not been cleaned away since.
    """
    with suppress(StoreError):  # it only illustrates a failure
        left = decode(b"".join(outputs.read(failure.output, Stream.FILES)))
        if not (left and left.folder):
            return left
        if check and not store.volume.list(left.folder):
            return LeftFiles(error="they have been removed from the store")
        place = store.volume.locate(left.folder)
        return left._replace(folder=f"{store.host}:{place}" if store.host else place)
    return None
