"""Copies or links the stored files that are published on this machine."""

import fcntl
import os
import shutil
import stat
from contextlib import suppress
from threading import Event
from zlib import crc32

from swath.flow.background import pieces_of
from swath.formats.walking import members

_FICLONE = 0x40049409  # Linux's request for a reflink, which `fcntl` names only from Python 3.12


def link(source: str, target: str) -> bool:
    """Make a hard link, and say whether the filesystem allowed it."""
    with suppress(OSError):
        os.link(source, target)
        return True
    return False


def link_state(path: str) -> str:
    """Return what changes with any edit to a tree's linked files, even one that keeps their times.

    It is empty if none is linked.
    """
    files = (each for each in members(path).values() if stat.S_ISREG(each.st_mode))
    changes = [each.st_ctime_ns for each in files if each.st_nlink > 1]
    return str(crc32(b"%a" % changes)) if changes else ""


def copy(source: str, target: str, stopping: Event) -> None:
    """Copy a file with its mode and time, by reflink if the filesystem can. Give up when told."""
    with open(source, "rb") as old, open(target, "xb") as new:
        try:
            fcntl.ioctl(new, _FICLONE, old.fileno())
        except OSError:
            new.writelines(pieces_of(source, stopping))
    shutil.copystat(source, target)
