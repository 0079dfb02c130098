"""A shared filesystem at its worst: late files, NUL holes, torn writes and lost caches."""

import math
from dataclasses import dataclass

from swath.model.errors import StoreError


@dataclass
class Write:
    """Bytes that a node has appended."""

    start: int
    end: int
    visible_at: float


class Disk:
    def __init__(self, world, lag_seconds):
        self.lag_seconds = lag_seconds
        self.files = {}
        self.full_until = -math.inf
        self._world = world
        self._names = {}  # by folder: when each shows in a listing
        self._unseen = {}  # by file
        self._synced = {}  # how much of each of the driver's files is safe

    def write_from_node(self, path, data):
        world = self._world
        visible_at = world.now + world.up_to(self.lag_seconds)
        start = len(self._file(path, visible_at))
        self.files[path] += data
        write = Write(start, start + len(data), visible_at)
        self._unseen.setdefault(path, []).append(write)
        return write

    def write_from_driver(self, path, data, sync):
        start = len(self._file(path, 0))
        self.files[path] += data
        self._synced[path] = len(self.files[path]) if sync else self._synced.get(path, 0)
        return start

    def lose_unsynced(self):
        """The driver's host has lost power."""
        for path, safe in self._synced.items():
            file = self.files[path]
            size, kept = len(file), self._world.random.randint(safe, len(file))
            file[kept:] = bytes(self._world.random.choice([0, size - kept]))

    def enter(self, path, visible_at=0):
        folder, _, name = path.rpartition("/")
        names = self._names.setdefault(folder, {})
        names[name] = min(visible_at, names.get(name, math.inf))

    def list(self, folder):
        names = self._names.get(folder, {})
        return sorted(name for name, at in names.items() if at <= self._world.now)

    def read(self, path, offset, size):
        data = self.files.get(path, b"")
        if unseen := self._unseen.get(path):
            unseen[:] = [write for write in unseen if write.visible_at > self._world.now]
            data = bytearray(data)
            for write in reversed(unseen):
                hole = b"" if write.end == len(data) else bytes(write.end - write.start)
                data[write.start : write.end] = hole
        return bytes(data[offset : None if size is None else offset + size])

    def _file(self, path, visible_at):
        self.enter(path, visible_at)
        return self.files.setdefault(path, bytearray())


class Mount:
    """The disk as one driver's `Volume`."""

    pace_seconds = 0.0

    def __init__(self, world, disk, lifetime):
        self.lag_seconds = disk.lag_seconds
        self._world = world
        self._disk = disk
        self._lifetime = lifetime

    def locate(self, path):
        return f"/store/{path}"

    def create(self, path, pieces):
        if path in self._disk.files:
            return False
        self.append(path, pieces, sync=True)
        return True

    def replace(self, path, data):
        self._disk.enter(path)
        self._disk.files[path] = bytearray(data)

    def append(self, path, pieces, *, sync):
        world, disk, data = self._world, self._disk, b"".join(pieces)
        self._lifetime.step(0.2)
        if world.strikes("store is full"):
            disk.full_until = world.now + world.up_to(100)
        cut = world.random.randint(0, len(data))
        start = disk.write_from_driver(path, data[:cut], sync=False)
        if world.now <= disk.full_until:
            raise StoreError("No space left on device")
        self._lifetime.step(0.2)
        disk.write_from_driver(path, data[cut:], sync)
        self._lifetime.step(0.2)
        return start

    def remove(self, path):
        pass

    def make_folder(self, path):
        self._lifetime.step(0.2)
        while path:
            self._disk.enter(path)
            path = path.rpartition("/")[0]

    def list(self, folder):
        self._lifetime.step(0.01)
        return self._disk.list(folder)

    def size(self, path):
        return len(self.read(path))

    def read(self, path, offset=0, size=None):
        return self._disk.read(path, offset, size)

    reread = read

    def expect(self, ranges):
        pass

    def close(self):
        pass
