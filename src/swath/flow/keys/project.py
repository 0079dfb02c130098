"""Tells the user's project from what is installed, and finds the project's Python files."""

import os
import site
import sys
import sysconfig
from contextlib import suppress
from functools import cache, lru_cache

from swath.flow.calls import TRAVELLING_MODULES

_SYSTEM = ("/usr/", "/bin/", "/sbin/", "/lib/", "/lib64/", "/etc/", "/proc/", "/sys/", "/dev/")
_ENVIRONMENT_MARKS = {"pyvenv.cfg", "conda-meta"}
_LEVELS_WITHOUT_PYTHON = 3  # how deep a search goes into what looks like data


def is_installed(path: str) -> bool:
    """Say whether a path belongs to Python or to an installed package."""
    return os.path.join(os.path.realpath(path), "").startswith(_installed_folders())


def is_software(folder: str) -> bool:
    """Say whether a folder holds the system's programs, or a virtual or conda environment's."""
    real = os.path.join(os.path.realpath(folder), "")
    if real.startswith(_SYSTEM) and not real.startswith(os.path.join(os.getcwd(), "")):
        return True
    above = os.path.dirname(real[:-1])
    marks = _ENVIRONMENT_MARKS if real.endswith("/bin/") else ()
    return is_installed(real) or any(os.path.exists(f"{above}/{mark}") for mark in marks)


def workflow_files() -> list[str]:
    modules = (sys.modules.get(name) for name in TRAVELLING_MODULES)
    paths = (getattr(module, "__file__", None) for module in modules)
    return [os.path.realpath(path) for path in paths if path]


def import_folders() -> list[str]:
    """Return the project's folders on the import path."""
    own = os.path.normpath(f"{__file__}/../../../..")  # if swath is a checkout
    folders = filter(os.path.isdir, dict.fromkeys(map(os.path.abspath, sys.path)))
    return [each for each in folders if each != own and not is_software(each)]


def python_files(folder: str) -> list[str]:
    """Return it if it is one, or else those below it, less hidden folders and environments."""
    if not os.path.isdir(folder):
        is_file = folder.endswith(".py") and os.path.isfile(folder) and not is_installed(folder)
        return [folder] * is_file
    found, seen, folders = [], set(), [(folder, 0)]
    for each, levels in folders:
        if (real := os.path.realpath(each)) in seen or is_software(real):
            continue
        seen.add(real)
        with suppress(OSError), os.scandir(each) as listing:
            entries = {entry.name: entry for entry in listing if not entry.name.startswith(".")}
            if _ENVIRONMENT_MARKS & entries.keys():
                continue
            own = [e.path for name, e in entries.items() if name.endswith(".py") and e.is_file()]
            found += own
            if own or levels < _LEVELS_WITHOUT_PYTHON:
                below = sorted(entry.path for entry in entries.values() if entry.is_dir())
                folders += ((path, 0 if own else levels + 1) for path in below)
    return sorted(found)


def module_name(path: str, folder: str) -> str:
    """Return the name of a file's module as seen from a folder, or "" for the folder's own."""
    parts = os.path.relpath(path, folder).removesuffix(".py").split(os.sep)
    return ".".join(parts[:-1] if parts[-1] == "__init__" else parts)


@cache
def _installed_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    folders += [*site.getsitepackages(), site.getusersitepackages()]
    folders += [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
    return tuple(os.path.realpath(folder) + os.sep for folder in folders)


class Listings:
    """Tells from folders' listings whether paths exist, so that many cost no more than one."""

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
