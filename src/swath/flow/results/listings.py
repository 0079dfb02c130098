"""Tells whether paths exist from their folders' listings, so that many cost no more than one."""

import os
from functools import lru_cache


class Listings:
    def __init__(self) -> None:
        self._listing = lru_cache(1024)(self._list)
        self._is_mount = lru_cache(256)(os.path.ismount)

    def names_in(self, folder: str) -> frozenset[str]:
        return self._listing(folder) or frozenset()

    def may_exist(self, path: str) -> bool:
        folder, _, name = path.rpartition("/")
        names = self._listing(folder or "/")
        return names is None or name in names or not name

    def _list(self, folder: str) -> frozenset[str] | None:
        """Return None for a folder that can be entered but not listed."""
        above, name = os.path.split(folder)
        # An automounter does not list all that it has.
        if above and name and not self.may_exist(folder) and not self._is_mount(above):
            return frozenset()
        try:
            return frozenset(os.listdir(folder))
        except PermissionError:
            return None
        except (OSError, ValueError):
            return frozenset()
