"""The runner's command line, which only job scripts use."""

from __future__ import annotations

import os
import sys

from ..formats.causes import COULD_NOT_START
from ..formats.manifest import ManifestError, Slice
from .children import CannotStart
from .element import Element
from .log_writer import LogWriter
from .node_store import NodeStore


def main(arguments: list[str]) -> int:
    bash, store_root, log_folder, manifest, offset, index, job = arguments
    host = os.uname().nodename
    element = None
    try:
        store = NodeStore(store_root, f"{log_folder}/{host}.log")
        group = Slice(store.open(manifest), int(offset), int(index))
        log = LogWriter(store, group.header, int(index))
        element = Element(group, log, store, bash)
        element.run(host, job)
    except (OSError, CannotStart, ManifestError) as error:
        about = f"cannot use {manifest}: " if isinstance(error, ManifestError) else ""
        print(f"swath: job {job} on {host}: {about}{error}", file=sys.stderr)
        return 1 if element and element.started else COULD_NOT_START
    return 0
