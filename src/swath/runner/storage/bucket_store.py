"""Implements `NodeStore` for a store in a bucket."""

import os
import sys
import time
from functools import partial
from typing import Any, BinaryIO

from ...buckets import is_url, join, segments, transfer
from ...buckets.bucket import PIECE_BYTES, resolve
from ...formats import receipts
from ...formats.checksums import Listing
from ...formats.manifest import Header
from ..element import main as run_element
from .node_store import NodeStore

_BUFFER_BYTES = 256 * 1024
_SHORTEST_INTERVAL_SECONDS = 2.0
_LONGEST_INTERVAL_SECONDS = 30.0


def main(client: Any, folder: str, arguments: list[str]) -> int:
    """Run the element for `boot`, with the client that it has made. `folder` is its own."""
    resolve(arguments[1])[0].adopt(client)
    return run_element(arguments, partial(BucketStore, folder))


class BucketStore(NodeStore):
    """This store gives each execution its own log, and sends many records in one request."""

    batches = True

    def __init__(self, folder: str, url: str, log: str) -> None:
        self._folder = folder
        self._url = url
        self._bucket, self._log_key = resolve(self.locate(log))
        self._unsent = bytearray()
        self.logs = log.rpartition("/")[0]
        self._own_receipts = self._receipts_of(self.logs)
        self._unsent_receipts: list[int] = []
        self._offset = 0
        self._began_at = self._sent_at = time.monotonic()

    def locate(self, path: str) -> str:
        return path if is_url(path) or os.path.isabs(path) else join(self._url, path)

    def open(self, path: str) -> BinaryIO:
        place = self.locate(path)
        return transfer.open_url(place, _BUFFER_BYTES) if is_url(place) else open(place, "rb")

    def read_news(self, path: str, offset: int) -> bytes:
        return self._bucket.read(resolve(self.locate(path))[1], offset, PIECE_BYTES)

    def localize(self, header: Header) -> Header:
        """Use the caller's folder, Python and modules if the node has them, or else its own."""
        python_path = []
        for place in map(self.locate, header.python_path):
            python_path.append(f"{self._folder}/modules.zip" if is_url(place) else place)
            if is_url(place):
                transfer.download(place, python_path[-1])
        container = header.container
        if container and not os.path.isdir(os.path.dirname(container.cache)):
            container = container._replace(cache="")
        return header._replace(
            container=container,
            folder=header.folder if os.path.isdir(header.folder) else f"{self._folder}/work",
            python=header.python if os.path.exists(header.python) else sys.executable,
            python_path=python_path,
        )

    def append_to_log(self, data: bytes) -> None:
        self._unsent += data
        if len(self._unsent) >= PIECE_BYTES:
            self.sync_log()

    def sync_time(self) -> float:
        """Sync ever more rarely while records keep coming, but at once after a quiet spell."""
        interval = max(_SHORTEST_INTERVAL_SECONDS, self._sent_at - self._began_at)
        return self._sent_at + min(interval, _LONGEST_INTERVAL_SECONDS)

    def sync_log(self) -> None:
        if self._unsent:
            put = partial(self._bucket.write, data=bytes(self._unsent))
            segments.write(self._bucket, self._log_key, self._offset, put)
            self._offset += len(self._unsent)
            self._unsent.clear()
            self._sent_at = time.monotonic()
        sent = self._unsent_receipts[:]
        for name in receipts.as_names(sent):
            self._bucket.write(f"{self._own_receipts}/{name}", b"")
        del self._unsent_receipts[: len(sent)]

    def add_receipt(self, index: int) -> None:
        self._unsent_receipts.append(index)

    def receipts(self, logs: str) -> set[int]:
        found = self._bucket.below(self._receipts_of(logs))
        return {int(index) for each in found for index in each.key.rpartition("/")[2].split("-")}

    def _receipts_of(self, logs: str) -> str:
        return resolve(self.locate(f"{logs.rpartition('/')[0]}/{receipts.IN_BUCKET}"))[1]

    def claim(self, path: str, data: bytes) -> bool:
        return self._bucket.create(resolve(self.locate(path))[1], data)

    def remove_if_empty(self, path: str) -> None:
        """Do nothing, since nothing empty is ever sent."""

    def keep(self, source: str, path: str, *, move: bool) -> Listing:
        return transfer.upload(source, self.locate(path))
