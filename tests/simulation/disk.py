"""The store's two homes: a shared filesystem at its worst, and a bucket.

The filesystem has late files, NUL holes, torn writes and lost caches.
"""

import math
from dataclasses import dataclass

from swath.formats import notices
from swath.model.errors import StoreError
from swath.store.layout import Store

ROOT = "/store/"


@dataclass
class Write:
    """A node has appended these bytes. They are lost, or not yet sent, if they never show."""

    start: int
    end: int
    visible_at: float


class Disk:
    """Holds the files of a store, and knows when a driver can see each part of them."""

    def __init__(self, world, lag_seconds):
        self.lag_seconds = lag_seconds
        self.files = {}
        self.links = {}
        self.on_stall = []  # each gets the stall's length
        self.on_notice = []  # each is called once, when a driver next writes a notice
        self.has_stalled_unseen = False  # for the nodes, and not for the drivers
        self._stalled_until = -math.inf
        self._world = world
        self._full_until = -math.inf
        self._names = {}  # by folder: when each shows in a listing
        self._unseen = {}  # by file
        self._written_at = {}
        self._synced = {}  # how much of each of the driver's files is safe

    def write_from_node(self, path, data):
        world = self._world
        visible_at = world.now + world.up_to(self.lag_seconds)
        start = len(self._file(path, visible_at))
        self.files[path] += data
        write = Write(start, start + len(data), visible_at)
        if visible_at > world.now:
            self._unseen.setdefault(path, []).append(write)
        return write

    def write_from_driver(self, path, data, sync):
        start = len(self._file(path, 0))
        self.files[path] += data
        self._synced[path] = len(self.files[path]) if sync else self._synced.get(path, 0)
        self._tell_of(path)
        return start

    def put(self, path, data):
        self.enter(path)
        self.files[path] = data
        self._written_at[path] = self._world.now
        self._synced.pop(path, None)
        self._tell_of(path)

    def refuse_if_full(self):
        world = self._world
        if world.strikes("store is full"):
            self._full_until = world.now + world.up_to(100)
        if world.now <= self._full_until:
            raise StoreError("No space left on device")

    def stall(self, seconds, *, for_drivers=None):
        """Have the file server stop answering. A driver may be on the server itself."""
        world = self._world
        world.tell(f"the store stalls for {seconds:.0f} s")
        if world.random.random() < 0.7 if for_drivers is None else for_drivers:
            self._stalled_until = max(self._stalled_until, world.now + seconds)
        else:
            self.has_stalled_unseen = True
        for freeze in self.on_stall:
            freeze(seconds)

    def wait_out_stall(self):
        while self._world.now < self._stalled_until:
            self._world.run_for(self._stalled_until - self._world.now)

    def somewhere(self, start, end):
        """Choose an offset. Unlike `randint`, this draws the same for any length of file."""
        return start + int(self._world.random.random() * (end - start + 1))

    def lose_unsynced(self):
        """Cut the power of the driver's host."""
        for path, safe in self._synced.items():
            file = self.files[path]
            size, kept = len(file), self.somewhere(safe, len(file))
            file[kept:] = bytes(self._world.random.choice([0, size - kept]))

    def enter(self, path, visible_at=0):
        folder, _, name = path.rpartition("/")
        names = self._names.setdefault(folder, {})
        names[name] = min(visible_at, names.get(name, math.inf))

    def remove(self, path):
        for name in list(self._names.get(path, ())):
            self.remove(f"{path}/{name}")
        folder, _, name = path.rpartition("/")
        self._names.get(folder, {}).pop(name, None)
        for table in (self.files, self.links, self._synced, self._written_at):
            table.pop(path, None)

    def has(self, path):
        folder, _, name = self.links.get(path, path).rpartition("/")
        return name in self._names.get(folder, ())

    def age(self, path):
        return self._world.now - self._written_at[path] if path in self._written_at else None

    def list(self, folder):
        names, now = self._names.get(folder, {}), self._world.now
        return sorted([name for name, at in names.items() if at <= now])

    def read(self, path, offset=0, size=None):
        data = self.files.get(path, b"")
        if not (unseen := self._unseen.get(path)):
            return bytes(data[offset : None if size is None else offset + size])
        unseen[:] = [write for write in unseen if write.visible_at > self._world.now]
        first = min(offset, unseen[0].start) if unseen else offset
        data = data[first:]
        for write in reversed(unseen):
            start, end = write.start - first, write.end - first
            data[start:end] = b"" if end == len(data) else bytes(end - start)
        return bytes(data[offset - first :][:size])

    def _tell_of(self, path):
        while self.on_notice and path.endswith(f"/{notices.FILE}"):
            self.on_notice.pop()()

    def _file(self, path, visible_at):
        self.enter(path, visible_at)
        self._written_at[path] = self._world.now
        return self.files.setdefault(path, bytearray())


class Mount:
    """Gives one process the disk as its `Volume`."""

    pace_seconds = 0.0

    def __init__(self, disk, lifetime):
        self.lag_seconds = disk.lag_seconds
        self._disk = disk
        self._lifetime = lifetime

    def locate(self, path):
        return ROOT + path

    def create(self, path, pieces):
        if path in self._disk.files:
            return False
        try:
            self.append(path, pieces, sync=True)
        except StoreError:
            self._disk.remove(path)
            raise
        return True

    def replace(self, path, data):
        self._step(0.2)
        self._disk.refuse_if_full()
        self._disk.put(path, bytearray(data))
        self._step(0.2)

    def append(self, path, pieces, *, sync):
        disk, data = self._disk, b"".join(pieces)
        self._step(0.2)
        cut = disk.somewhere(0, len(data))
        start = disk.write_from_driver(path, data[:cut], sync=False)
        disk.refuse_if_full()
        self._step(0.2)
        disk.write_from_driver(path, data[cut:], sync)
        self._step(0.2)
        return start

    def remove(self, path):
        self._step(0.2)
        self._disk.remove(path)

    remove_folder = remove

    def make_folder(self, path):
        self._step(0.2)
        while path:
            self._disk.enter(path)
            path = path.rpartition("/")[0]

    def link(self, folder, targets):
        self._step(0.2)
        for name, target in targets.items():
            self._disk.enter(f"{folder}/{name}")
            self._disk.links[f"{folder}/{name}"] = target

    def list(self, folder):
        self._step(0.01)
        return self._disk.list(folder)

    def age(self, path):
        return self._disk.age(path)

    def size(self, path):
        return len(self.read(path))

    def read(self, path, offset=0, size=None):
        return self._disk.read(path, offset, size)

    reread = read

    def expect(self, ranges):
        pass

    def close(self):
        pass

    def _step(self, weight):
        self._lifetime.step(weight)
        self._lifetime.wait_for(self._disk)


class BucketMount(Mount):
    """Models `BucketVolume`: a write is whole or absent, and a read is as old as the last listing.

    The real one has threads, temporary files and the real clock, so no seed could decide its story.
    """

    pace_seconds = 0.5
    url = "s3://store"

    def __init__(self, disk, lifetime):
        super().__init__(disk, lifetime)
        self._listed = {}  # by folder: the sizes of its files
        self._ends = {}  # of the files that are written here

    def locate(self, path):
        return f"{self.url}/{path}"

    def address(self):
        return "", ""

    def segment_at(self, path, offset):
        return f"{path}+{offset}"

    def create(self, path, pieces):
        if path in self._disk.files:
            return False
        self.replace(path, b"".join(pieces))
        self._ends[path] = len(self._disk.files[path])
        return True

    def append(self, path, pieces, *, sync):
        disk, data, sizes = self._disk, b"".join(pieces), self._sizes_beside(path)
        start = self._ends.get(path, sizes.get(path, 0))
        if data:
            self._step(0.3)
            self._ends[path] = start + len(data)  # so a failed write leaves a hole
            disk.refuse_if_full()
            disk.put(path, bytearray(disk.read(path).ljust(start, b"\0") + data))
            sizes[path] = start + len(data)
            self._step(0.3)
        return start

    def link(self, folder, targets):
        raise StoreError("a bucket has no links")

    def list(self, folder):
        names, files = super().list(folder), self._disk.files
        paths = [f"{folder}/{name}".lstrip("/") for name in names]
        self._listed[folder] = {path: len(files.get(path, b"")) for path in paths}
        return names

    def size(self, path):
        self.list(path.rpartition("/")[0])
        return self._sizes_beside(path).get(path, 0)

    def read(self, path, offset=0, size=None):
        left = max(0, self._sizes_beside(path).get(path, 0) - offset)
        return self._disk.read(path, offset, left if size is None else min(size, left))

    def reread(self, path, offset, size):
        data = self.read(path, offset, size)
        return self.read(path, offset, size) if not data and self.size(path) > offset else data

    def _sizes_beside(self, path):
        folder = path.rpartition("/")[0]
        if folder not in self._listed:
            self.list(folder)
        return self._listed[folder]


def open_store(disk, lifetime, cache=None):
    """With a disk for the `cache` on this machine, the store is a bucket."""
    if not cache:
        return Store(Mount(disk, lifetime))
    store = Store(BucketMount(disk, lifetime))
    store.cache = Mount(cache, lifetime)
    return store
