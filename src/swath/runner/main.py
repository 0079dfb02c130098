"""Reads the runner's command line, which only job scripts use, and runs the element."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable

from ..formats.causes import COULD_NOT_START
from ..formats.manifest import ManifestError, Slice
from .element import ElementLoop
from .endings import CannotStart
from .log_writer import LogWriter
from .storage.node_store import FolderStore, NodeStore


def main(arguments: list[str], open_store: Callable[[str, str], NodeStore] = FolderStore) -> int:
    """Return the element's exit status. One that has a log of its own gets its name last."""
    bash, store_root, log_folder, manifest, offset, index, job, *own_log = arguments
    host = os.uname().nodename
    element = None
    try:
        log_stem = f"{log_folder}/{own_log[0] if own_log else host}"
        store = open_store(store_root, f"{log_stem}.log")
        group = Slice(store.open(manifest), int(offset), int(index))
        wanted = store.locate(group.header.folder)
        group.header = store.localize(group.header)
        log = LogWriter(store, group.header, int(index))
        element = ElementLoop(group, log, store, bash)
        folder_missing = group.header.scratch is None and group.header.folder != wanted
        element.run(host, job, folder_missing=folder_missing)
        if own_log:
            store.remove_if_empty(f"{log_stem}.out")
    except (OSError, CannotStart, ManifestError, ImportError) as error:
        about = f"cannot use {manifest}: " if isinstance(error, ManifestError) else ""
        if isinstance(error, ImportError):
            about = f"the runner {sys.argv[0]} has been removed or damaged: "
        print(f"swath: job {job} on {host}: {about}{error}", file=sys.stderr)
        return 1 if element and element.started else COULD_NOT_START
    return element.exit_status
