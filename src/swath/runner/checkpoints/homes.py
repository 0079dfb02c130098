"""Keeps a checkpoint in a store that is a folder, out of the reach of executions that are over.

A task works in the store itself, and the next execution gets the very same files. But one that
has not given them up may live on, and can neither be stopped nor locked out from another host. So
the next one works on a copy. The path must stay the same, since programs store it. From then on it
therefore leads through a link that each host has for itself, and an old execution's host has none
to the copy.
"""

from __future__ import annotations

import json
import os
import shutil
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress

from ...buckets import is_url
from ...formats import lagging
from ...formats.checkpoints import numbered
from ...formats.ownership import Guard
from .contents import Contents, Mirror, build, contents_of, look_up_again, refresh

FILES = "files"  # the task's folder, which is never itself a link
_ROUNDS = 3


class Superseded(Exception):
    """A newer execution of the task has claimed its checkpoint."""


class Home:
    """Reads and writes one checkpoint's place in the store. Its failures raise OSError."""

    copies_changes = False  # a change is safe only once `save` has been called

    def __init__(self, path: str) -> None:
        self.path = path
        self.mounts: list[str] = []  # what a container must see, beside the task's path
        self._link = f"/tmp/swath-{os.getuid()}/checkpoint-{os.path.basename(path)}"
        self._copy = ""  # the folder that holds `FILES`
        self._contents: Contents = {}

    def names(self) -> list[str]:
        try:
            return os.listdir(self.path)
        except FileNotFoundError:
            return []

    def make(self) -> None:
        def make_folders() -> None:
            os.makedirs(parent, 0o700, exist_ok=True)
            look_up_again(self.path)
            os.makedirs(self.path, exist_ok=True)

        lagging.afresh(parent := os.path.dirname(self.path), self.path, make_folders)

    def create(self, name: str, data: bytes = b"") -> bool:
        """Write a mark unless it exists, and say whether it is ours."""
        try:
            with open(f"{self.path}/{name}", "xb") as file:
                file.write(data)
        except FileExistsError:
            return False
        return True

    def read(self, name: str) -> bytes:
        with suppress(FileNotFoundError), open(f"{self.path}/{name}", "rb") as file:
            return file.read()
        return b""

    def remove(self, name: str) -> None:
        Guard(self.path).remove(f"{self.path}/{name}")

    def remove_all(self) -> None:
        Guard(os.path.dirname(self.path)).remove(self.path)

    def open(self, claim: int, confirm: Callable[[], None], *, shared: bool, nodes: bool) -> str:
        """Return the task's folder, with the newest checkpoint in it.

        If it is `shared`, an earlier execution may still write to it. With `nodes`, other hosts
        must reach it too. `confirm` raises `Superseded` if there is a higher claim.
        """
        number = self._newest()
        self._copy = f"{self.path}/copy-{number}"
        _make_private(os.path.dirname(self._link))  # before anything leads there
        refresh(self._copy, self._seen_here())
        files = f"{self._copy}/{FILES}"
        lagging.afresh(self.path, files, lambda: os.makedirs(files, exist_ok=True))
        with suppress(OSError):  # a filesystem may have no links
            if number or shared:
                _point(f"{self.path}/now", self._link, claim)
            else:
                os.symlink("copy-0", f"{self.path}/now")
        if shared:
            number = claim
            self._copy_anew(claim)
        confirm()  # so whoever comes later finds this copy, and needs no earlier one
        names = self.names()
        for kind in ("copy", "draft"):
            for older in (each for each in numbered(kind, names) if each < number):
                with suppress(OSError):
                    self.remove(f"{kind}-{older}")
        self._contents = contents_of(folder := f"{self._copy}/{FILES}")
        if number and (nodes or not self._link_here(claim)):
            return folder
        return path if _is_same(path := f"{self.path}/now/{FILES}", folder) else folder

    def save(self, confirm: Callable[[], None]) -> bool:
        """Say whether the store has a newer checkpoint than it had at `open`."""
        return contents_of(f"{self._copy}/{FILES}") != self._contents

    def close(self) -> None:
        """Let go of what `open` made on this host."""
        self._unlink_here()
        if self._copy:
            with suppress(OSError), open(f"{self.path}/{_seen_name()}", "w") as file:
                json.dump(list(contents_of(self._copy)), file)

    def copy_to(self, target: str) -> None:
        """Make a new folder with the newest checkpoint, if any, and change nothing in the store."""
        lagging.refresh(os.path.dirname(self.path), self.path)
        refresh(source := f"{self.path}/copy-{self._newest()}/{FILES}")
        build(target, contents_of(source), lambda n, path: shutil.copyfile(f"{source}/{n}", path))

    def _newest(self) -> int:
        return max(numbered("copy", self.names()), default=0)

    def _seen_here(self) -> list[str]:
        with suppress(ValueError):
            return list(json.loads(self.read(_seen_name())))
        return []

    def _copy_anew(self, claim: int) -> None:
        draft = f"{self.path}/draft-{claim}"

        def send(path: str) -> str:
            descriptor, copy = tempfile.mkstemp(dir=draft)
            try:
                shutil.copyfile(path, copy)
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
            return copy

        os.mkdir(draft)
        try:
            mirror = Mirror(f"{self._copy}/{FILES}", send, patient=False)
            # A writer that never rests is taken as if its node had crashed.
            for _ in range(_ROUNDS):
                if mirror.has_all(contents := mirror.catch_up(_ROUNDS)[0]):
                    break
            else:
                raise OSError("an earlier attempt is still changing it")
            places = mirror.places(contents)
            build(f"{draft}/all/{FILES}", contents, lambda n, path: os.rename(places[n], path))
            self._copy = f"{self.path}/copy-{claim}"
            os.rename(f"{draft}/all", self._copy)
        finally:
            with suppress(OSError):
                self.remove(f"draft-{claim}")

    def _link_here(self, claim: int) -> bool:
        """Point this host's own link at the copy, and say whether that could be done."""
        if not _make_private(os.path.dirname(self._link)):
            return False
        with suppress(OSError):
            _point(self._link, self._copy, claim)
            self.mounts = [f"{self._link}/{FILES}"]
        return bool(self.mounts)

    def _unlink_here(self) -> None:
        with suppress(OSError):
            if os.readlink(self._link) == self._copy:
                os.unlink(self._link)


def home_at(place: str, scratch: str = "") -> Home:
    """Open a home by its path or URL. That of a bucket keeps the task's folder in `scratch`."""
    if not is_url(place):
        return Home(place)
    from .bucket_homes import BucketHome

    return BucketHome(place, scratch)


def _seen_name() -> str:
    return f"seen-{os.uname().nodename}"


def _point(link: str, target: str, claim: int) -> None:
    os.symlink(target, draft := f"{link}-{claim}")
    os.replace(draft, link)


def _is_same(path: str, other: str) -> bool:
    with suppress(OSError):
        return os.path.samefile(path, other)
    return False


def _make_private(folder: str) -> bool:
    """Say whether the folder is now there, and is this user's alone."""
    with suppress(OSError):
        os.makedirs(folder, 0o700, exist_ok=True)
        status = os.lstat(folder)
        is_ours = stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid()
        return is_ours and not status.st_mode & 0o022
    return False
