"""This module leaves the receipts of a detached run's reused tasks, which no runner will."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from swath.buckets import is_url
from swath.formats import receipts
from swath.store.layout import RunName
from swath.store.volumes.volume import Volume

_REQUESTS_AT_ONCE = 16


def add_receipts(volume: Volume, run: RunName, indices: Sequence[int]) -> None:
    if is_url(volume.locate("")):
        paths = [f"{run.folder}/{receipts.IN_BUCKET}/{name}" for name in receipts.as_names(indices)]
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            list(pool.map(partial(volume.replace, data=b""), paths))
    else:
        volume.make_folder(run.logs)
        frames = b"".join(map(receipts.encode, indices))
        volume.append(f"{run.logs}/reused{receipts.SUFFIX}", [frames], sync=True)
