"""This module writes the merged output of `swath chunk`."""

import os
import stat
from contextlib import suppress

from swath.commands.screen import STDOUT
from swath.model.errors import SwathError, explaining
from swath.model.slips import placeholder_in_text
from swath.tables.opening import refuse_address, with_home


class ChunkOutput:
    """The output goes to a draft beside its file until `keep`, so that the file appears whole.

    A device or a pipe is written to directly.
    """

    def __init__(self, given: str | None, input_status: os.stat_result) -> None:
        """Check the file that is `given`, or standard output for None or -."""
        self.name = with_home(given) if given and given != "-" else None
        refuse_address(self.name or "", "Give -o a path, or pipe the output to what uploads it.")
        if found := placeholder_in_text(self.name or "", lambda name: False):
            raise SwathError(
                f"-o has {found}, but names the one merged output. For a file of each part, "
                "leave it out and end the command with: > part_{#}"
            )
        self.descriptor = STDOUT
        self._draft: str | None = None
        self._is_claimed = False  # until then, a draft that is there may be a live run's
        self._existing: os.stat_result | None = None
        with suppress(OSError):
            self._existing = os.stat(self.name or STDOUT)
        is_file = not self._existing or stat.S_ISREG(self._existing.st_mode)
        written: list[str | int] = [self.name or STDOUT] * is_file
        if self.name and is_file and not self.name.startswith("/dev/std"):
            self._target = os.path.realpath(self.name)
            folder, name = os.path.split(self._target)
            self._draft = f"{folder}/.{name[:100]}.swath-partial"
            written += self._target, self._draft  # no/such/../in.txt is in.txt only once resolved
        if any(_is_same(each, input_status) for each in written):
            raise SwathError("the output is the same file as the input. Give another with -o.")

    def open(self) -> None:
        """Start the draft. Claim the run first, since a live one may be writing the same."""
        if not self.name:
            return
        self._is_claimed = True
        with explaining(f"cannot write {self.name}", OSError):
            self.discard()
            flags = os.O_WRONLY | (os.O_CREAT | os.O_EXCL if self._draft else 0)
            self.descriptor = os.open(self._draft or self.name, flags, 0o666)

    def keep(self) -> None:
        with explaining(f"cannot write {self.name}", OSError):
            if self._draft:
                # A later run with the same output has replaced the draft with its own.
                if not os.path.samestat(os.fstat(self.descriptor), os.stat(self._draft)):
                    raise FileExistsError(0, "another run is writing it")
                if self._existing:
                    os.fchmod(self.descriptor, stat.S_IMODE(self._existing.st_mode))
                os.fsync(self.descriptor)
                os.replace(self._draft, self._target)

    def discard(self) -> None:
        if self._draft and self._is_claimed:
            with suppress(OSError):
                os.unlink(self._draft)


def _is_same(file: str | int, status: os.stat_result) -> bool:
    with suppress(OSError):
        return os.path.samestat(os.stat(file), status)
    return False
