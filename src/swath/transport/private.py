"""Provides a temporary folder on this host that is the user's alone."""

import os
import stat
import tempfile
from pathlib import Path

from swath.model.errors import StoreError


def private_folder() -> str:
    try:
        folder = Path(tempfile.gettempdir(), f"swath-{os.getuid()}")
        folder.mkdir(0o700, exist_ok=True)
        status = folder.lstat()
    except OSError as error:
        place = error.filename or "a temporary folder"
        raise StoreError(f"cannot create {place}: {error.strerror}. Set TMPDIR.") from None
    if status.st_uid != os.getuid() or not stat.S_ISDIR(status.st_mode) or status.st_mode & 0o077:
        raise StoreError(f"{folder} is not a private folder of yours. Remove it, or set TMPDIR.")
    return str(folder)
