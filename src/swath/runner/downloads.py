"""Inputs that lie in a bucket. One that task after task needs is fetched once."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Collection

from ..buckets import transfer
from ..formats.spec import Item


class Downloads:
    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        self._paths: dict[str, str] = {}  # by URL
        self._needs: dict[int, Collection[str]] = {}  # by running task

    def begin(self, task: int, urls: Collection[str]) -> None:
        """Removes what no running task needs any more."""
        self._needs[task] = urls
        for url in set(self._paths).difference(*self._needs.values()):
            shutil.rmtree(os.path.dirname(self._paths.pop(url)), ignore_errors=True)

    def end(self, task: int) -> None:
        self._needs.pop(task, None)

    def place(self, url: str, item: Item, target: str) -> None:
        try:
            if item.length is None:
                os.symlink(self._fetch(url), target)
            else:
                transfer.download_range(url, item.start, item.length, target)
        except OSError as error:
            raise OSError(f"cannot fetch {url}: {error.strerror or error}") from None

    def _fetch(self, url: str) -> str:
        if url not in self._paths:
            folder = tempfile.mkdtemp(prefix="input-", dir=self._scratch)
            path = os.path.join(folder, os.path.basename(url))
            transfer.download(url, path)
            self._paths[url] = path
        return self._paths[url]
