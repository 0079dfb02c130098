"""This module writes the notices by which a driver tells its running elements something."""

from collections.abc import Iterable

from swath.buckets import is_url
from swath.formats import notices
from swath.store.layout import RunName
from swath.store.volumes.volume import Volume


class NoticeBoard:
    """A board adds to a run's file of notices, also after those of an earlier driver."""

    def __init__(self, volume: Volume, run: RunName, salt: int) -> None:
        self.end = 0  # of the latest that this board has posted
        self._volume = volume
        self._path = f"{run.folder}/{notices.FILE}"
        self._salt = salt

    def post(self, news: Iterable[notices.Notice], *, for_other_hosts: bool = True) -> None:
        volume, path, data = self._volume, self._path, notices.encode(news, self._salt)
        if is_url(volume.locate("")):  # one object, so that a node's look is one request
            earlier = volume.read(path, 0, volume.size(path))
            volume.replace(path, earlier + data)
            self.end = len(earlier) + len(data)
        else:
            # Synced, or this host might keep it in its cache.
            self.end = volume.append(path, [data], sync=for_other_hosts) + len(data)
