"""`SshVolume` calls these functions on the login node. They travel: see `transport.ssh.agent`.

Each may run twice, since a request is repeated if the connection drops.
"""

import subprocess
from collections.abc import Sequence
from typing import Any

from swath.store.volumes.folder import Folder


def on_folder(root: str, method: str, *arguments: Any) -> Any:
    return getattr(Folder(root), method)(*arguments)


def read_many(root: str, ranges: Sequence[tuple[str, int, int]], most_bytes: int) -> list[bytes]:
    """Read as many of the first ranges as it takes to pass `most_bytes`."""
    found = []
    for each in ranges:
        found.append(Folder(root).read(*each))
        most_bytes -= len(found[-1])
        if most_bytes <= 0:
            break
    return found


def filesystem(root: str) -> str:
    """Return the type of the filesystem that holds `root`, or nothing if that is not known."""
    words = ["df", "--output=fstype", root]
    return "".join(subprocess.run(words, capture_output=True, text=True).stdout.split()[1:])
