"""Works out how the place where a command runs counts in its key, also after a project's move."""

import os
import re

from swath.model.hosts import parse_address
from swath.model.project import Project

# A command with one of these may do something else in a folder that has moved.
_LOOKS_AROUND = re.compile(
    r"(?<![\w.])\.\.(?![\w.])|\b(?:pwd|PWD|getcwd|getwd|realpath|readlink)\b"
)


class Place:
    """A place is the caller's folder, and the folder on the `host` if there is one."""

    def __init__(self, folder: str, host: str | None, project: Project) -> None:
        real, there = os.path.realpath(folder), ["", parse_address(host).folder] if host else []
        self._project = project
        self._in_project = os.fsencode("\0".join([project.folder_in_key(real), *there]))
        self._itself = os.fsencode(f"moved to {real}")

    def in_key(self, command: bytes) -> tuple[bytes, bytes]:
        """Return what the place and the command count as."""
        if not self._project.has_moved:
            return self._in_project, command
        if _LOOKS_AROUND.search(os.fsdecode(command)):
            return self._itself, command
        return self._in_project, self.paths_in_key(command)

    def paths_in_key(self, text: bytes) -> bytes:
        return os.fsencode(self._project.in_key(os.fsdecode(text)))
