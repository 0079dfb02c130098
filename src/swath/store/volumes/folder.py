"""Keeps a store's bytes in a folder of this machine.

This module also travels to login nodes, where `SshVolume` calls it: see `transport.ssh.agent`.
There each call may run twice, since a request is repeated if the connection drops.
"""

import errno
import os
import stat
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any

from swath.formats import lagging
from swath.formats.ownership import STORE_FOLDERS, Guard
from swath.model.errors import StoreError
from swath.model.faults import cure_for

_WRITE_BYTES = 120 * 1024  # a larger buffer would be mapped anew for each write
_LOCAL_FILESYSTEMS = {
    "ext2",
    "ext3",
    "ext4",
    "xfs",
    "btrfs",
    "zfs",
    "f2fs",
    "tmpfs",
    "overlay",
    "apfs",
}
# On these one machine dates every write. On Lustre, GPFS and others the writer's own host does.
_WITH_ONE_CLOCK = {*_LOCAL_FILESYSTEMS, "nfs", "nfs4", "fuse.mfs"}
_NETWORK_LAG_SECONDS = 120.0  # NFS caches attributes and missing names for up to a minute
_MOST_OPEN_FILES = 64


class Folder:
    """Implements `Volume` on a folder, which may be on a network filesystem."""

    pace_seconds = 0.0

    def __init__(self, root: str) -> None:
        self._root = os.path.abspath(os.path.expanduser(root))
        self._open: dict[str, int] = {}  # the least recently used first
        self._lock = threading.Lock()

    @cached_property
    def lag_seconds(self) -> float:
        return lag_of(self._kind)

    @cached_property
    def _kind(self) -> str:
        import psutil

        root = os.path.realpath(self._root)
        mounts = [
            mount
            for mount in psutil.disk_partitions(all=True)
            if os.path.commonpath([root, os.path.abspath(mount.mountpoint)]) == mount.mountpoint
        ]
        nearest = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
        if nearest and nearest.device.startswith("mfs#"):  # MooseFS, whose type is a bare "fuse"
            return "fuse.mfs"
        return nearest.fstype if nearest else ""

    def filesystem(self) -> str:
        """Return the type of its filesystem, or nothing, as a login node tells without psutil."""
        import subprocess

        words = ["df", "--output=fstype", self._root]
        return "".join(subprocess.run(words, capture_output=True, text=True).stdout.split()[1:])

    def locate(self, path: str) -> str:
        return os.path.join(self._root, path) if path else self._root

    def create(self, path: str, pieces: Iterable[bytes]) -> bool:
        with self._explained("write", path):
            try:
                descriptor = self._open_to_write(path, os.O_EXCL)
            except FileExistsError:
                return False
            try:
                _write(descriptor, pieces, sync=True)
            except OSError:
                os.unlink(self.locate(path))
                raise
        return True

    def replace(self, path: str, data: bytes) -> None:
        temporary = f"{path}.{os.urandom(4).hex()}"
        self.create(temporary, [data])
        with self._explained("write", path):
            os.replace(self.locate(temporary), self.locate(path))

    def append(self, path: str, pieces: Iterable[bytes], *, sync: bool) -> int:
        with self._explained("write", path):
            descriptor = self._open_to_write(path, os.O_APPEND)
            offset = os.lseek(descriptor, 0, os.SEEK_END)
            _write(descriptor, pieces, sync)
        return offset

    def write_at(self, path: str, offset: int, data: bytes, sync: bool) -> None:
        """Write at an offset. Unlike `append`, this may be repeated after a connection drops."""
        with self._explained("write", path):
            descriptor = self._open_to_write(path, 0)
            os.lseek(descriptor, offset, os.SEEK_SET)
            _write(descriptor, [data], sync)

    def remove(self, path: str) -> None:
        with self._explained("remove", path, missing_ok=True):
            os.unlink(self.locate(path))

    def make_folder(self, path: str) -> None:
        with self._explained("create", path):
            parts = path.split("/") if path else []
            for depth in range(len(parts) + 1):  # makedirs gives its mode to the last one only
                place = os.path.join(self._root, *parts[:depth])
                lagging.afresh(self._root, place, partial(os.makedirs, place, 0o700, exist_ok=True))

    def link(self, folder: str, targets: Mapping[str, str]) -> None:
        links = [(f"{folder}/{name}", self.locate(target)) for name, target in targets.items()]
        while links:
            path, target = links.pop()
            with self._explained("create", path):
                if os.path.isdir(target):
                    os.mkdir(self.locate(path))
                    links += ((f"{path}/{name}", f"{target}/{name}") for name in os.listdir(target))
                else:
                    os.symlink(target, self.locate(path))

    def remove_folder(self, path: str) -> None:
        with self._explained("remove", path):
            Guard(self._root, *map(self.locate, STORE_FOLDERS)).remove(self.locate(path))

    def list(self, folder: str) -> list[str]:
        with self._explained("list", folder, missing_ok=True):
            with suppress(FileNotFoundError):
                if (names := os.listdir(self.locate(folder))) or folder:
                    return sorted(names)
            if not folder:  # the names in it are then fresh too, and so on down
                lagging.refresh(self._root, self._root)
                return sorted(os.listdir(self._root))
        return []

    def size(self, path: str) -> int:
        # Opened, since NFS may answer a bare stat from its cache.
        with self._explained("read", path, missing_ok=True), open(self.locate(path), "rb") as file:
            return file.seek(0, os.SEEK_END)
        return 0

    def measure(self, paths: Sequence[str]) -> Sequence[Sequence[int]]:
        return [_measure(self.locate(path)) for path in paths]

    def age(self, path: str) -> "float | None":
        return self.age_by_dates(path) if has_one_clock(self._kind) else None

    def age_by_dates(self, path: str) -> "float | None":
        """Set a file's date against the one that a new file would get."""
        with suppress(OSError):
            now = self._date_at_start + time.monotonic()  # first, so that a stall adds nothing
            with open(self.locate(path), "rb") as file:
                return max(0.0, now - os.fstat(file.fileno()).st_mtime)
        return None

    @cached_property
    def _date_at_start(self) -> float:
        """Return what the filesystem's clock showed when `time.monotonic` was 0."""
        import tempfile

        with tempfile.TemporaryFile(dir=self._root) as file:
            return os.fstat(file.fileno()).st_mtime - time.monotonic()

    def read(self, path: str, offset: int = 0, size: int | None = None) -> bytes:
        with self._explained("read", path, missing_ok=True), open(self.locate(path), "rb") as file:
            left = max(0, file.seek(0, os.SEEK_END) - offset)
            file.seek(offset)
            return file.read(left if size is None else min(size, left))
        return b""

    def read_many(self, ranges: Iterable[tuple[str, int, int]], most_bytes: int) -> Sequence[bytes]:
        """Read as many of the first ranges as it takes to pass `most_bytes`."""
        found = []
        for each in ranges:
            found.append(self.read(*each))
            most_bytes -= len(found[-1])
            if most_bytes <= 0:
                break
        return found

    def reread(self, path: str, offset: int, size: int) -> bytes:
        with self._lock:
            try:
                descriptor = self._open.pop(path, None)
                if descriptor is None:
                    place = self.locate(path)
                    descriptor = lagging.afresh(
                        self._root, place, partial(os.open, place, os.O_RDONLY)
                    )
                    if len(self._open) >= _MOST_OPEN_FILES:
                        os.close(self._open.pop(next(iter(self._open))))
                self._open[path] = descriptor
                return os.pread(descriptor, size, offset)
            except OSError as error:
                raise self._error("read", path, error) from None

    def expect(self, ranges: Iterable[tuple[str, int, int]]) -> None:
        """Do nothing, since the kernel reads ahead by itself."""

    def close(self) -> None:
        with self._lock:
            while self._open:
                os.close(self._open.popitem()[1])

    def _open_to_write(self, path: str, flags: int) -> int:
        place, flags = self.locate(path), os.O_WRONLY | os.O_CREAT | flags
        return lagging.afresh(self._root, place, partial(os.open, place, flags, 0o600))

    @contextmanager
    def _explained(self, verb: str, path: str, *, missing_ok: bool = False) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not (missing_ok and isinstance(error, FileNotFoundError)):
                raise self._error(verb, path, error) from None

    def _error(self, verb: str, path: str, error: OSError) -> StoreError:
        elsewhere = "or choose another store with --store."
        cure = cure_for(error) or f"Check the path and its rights, {elsewhere}"
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            cure = f"Free some space, {elsewhere}"
        elif error.errno in (errno.ENOENT, errno.ESTALE) and verb in ("read", "write"):
            cure = "The store, or a part of it, has been removed. Run the same command again."
        return StoreError(f"cannot {verb} {self.locate(path)}: {error.strerror}. {cure}")


def call(root: str, method: str, *arguments: Any) -> Any:
    return getattr(Folder(root), method)(*arguments)


def has_one_clock(filesystem: str) -> bool:
    return filesystem in _WITH_ONE_CLOCK


def lag_of(filesystem: str) -> float:
    return 0.0 if filesystem in _LOCAL_FILESYSTEMS else _NETWORK_LAG_SECONDS


def _measure(root: str) -> tuple[int, int, int]:
    files = size = linked = 0
    unvisited = [root]
    while unvisited:
        with suppress(OSError):  # a run may be removing it
            status = os.lstat(path := unvisited.pop())
            if stat.S_ISDIR(status.st_mode):
                unvisited += (f"{path}/{name}" for name in os.listdir(path))
            elif stat.S_ISREG(status.st_mode):
                files += 1
                size += status.st_size * (status.st_nlink == 1)
                linked += status.st_size * (status.st_nlink > 1)
    return files, size, linked


def _write(descriptor: int, pieces: Iterable[bytes], sync: bool) -> None:
    with open(descriptor, "wb", buffering=_WRITE_BYTES) as file:
        file.writelines(pieces)
        file.flush()
        if sync:
            os.fsync(descriptor)
