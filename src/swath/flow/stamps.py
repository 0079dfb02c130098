"""The state of the user's input files. Each is looked at once a run, a few at a time."""

import os
import stat
from collections.abc import Iterable

from swath.buckets import is_url
from swath.flow.files import Content
from swath.flow.mistakes import Mistake
from swath.model.tasks import make_key

_AT_A_TIME = 8  # hides a network filesystem's delay, and is no burden to its server
_PER_THREAD = 16


class Stamps(dict[str, bytes]):
    """By absolute path or URL."""

    def __init__(self, store_folder: str) -> None:
        self._store_folder = store_folder

    def __missing__(self, path: str) -> bytes:
        try:
            stamp = self[path] = self._look(path)
        except (OSError, ValueError) as error:
            raise Mistake(
                f"cannot use the input {path}: {getattr(error, 'strerror', error)}. "
                "Check the path; if it is not an input, pass it as a str."
            ) from None
        return stamp

    def look_ahead(self, contents: Iterable[Content]) -> None:
        """What fails here is reported later, by the task that needs it."""
        paths = list({p: None for each in contents for p in each.given_paths() if p not in self})
        threads = min(_AT_A_TIME, len(paths) // _PER_THREAD)
        if threads > 1:
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(threads, "swath-inputs") as pool:
                for n in range(threads):
                    pool.submit(self._look_at_all, paths[n::threads])

    def _look_at_all(self, paths: list[str]) -> None:
        for path in paths:
            self[path] = self._look(path)

    def _look(self, path: str) -> bytes:
        if is_url(path):
            from swath.buckets.transfer import state

            return state(path)
        status = os.stat(path)
        if not stat.S_ISDIR(status.st_mode):
            return b"%d %d" % (status.st_size, status.st_mtime_ns)
        parts: list[bytes] = []
        store = os.path.realpath(self._store_folder)
        seen = {store}  # also ends links that lead in a circle
        for top, folders, names in os.walk(path, followlinks=True):
            if (real := os.path.realpath(top)) in seen:
                if real != store:  # the store is no input, so it leaves no mark in a key
                    parts += os.fsencode(top), os.fsencode(real)
                folders.clear()
                continue
            seen.add(real)
            folders[:] = sorted(name for name in folders if name != "__pycache__")
            for member in (os.path.join(top, name) for name in sorted(names)):
                try:
                    status = os.stat(member)
                except OSError:  # a dangling link
                    continue
                parts += os.fsencode(member), b"%d %d" % (status.st_size, status.st_mtime_ns)
        return make_key(*parts)
