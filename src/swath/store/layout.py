"""This module knows a store's layout, and the names of the runs in it."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from swath.buckets import is_url, split
from swath.model.errors import StoreError, SwathError, did_you_mean
from swath.model.tasks import make_key
from swath.store.volumes.folder import Folder
from swath.store.volumes.volume import Volume

if TYPE_CHECKING:
    from swath.runner.archive import Archive

VERSION = 1
_MARKER = re.compile(r"store-(\d+)-([0-9a-f]+)")
_REMOVED = re.compile(r"removed-[0-9a-f]{8}")
_LONGEST_NAME = 64


class RunName(NamedTuple):
    """Runs of the same work, or with the same --name, share a stem and count up."""

    stem: str
    serial: int

    def __str__(self) -> str:
        return self.stem if self.serial == 1 else self.exact

    @property
    def exact(self) -> str:
        """Return a name that no later run with the same stem takes over."""
        return f"{self.stem}@{self.serial}"

    @property
    def folder(self) -> str:
        return f"runs/{self.exact}"

    @property
    def logs(self) -> str:
        return f"{self.folder}/logs"

    def journal(self, number: int) -> str:
        return f"{self.folder}/journal-{number}"

    def environment(self, number: int) -> str:
        return f"{self.folder}/environment-{number}"


def check_name(name: str) -> str:
    fits = name.isprintable() and len(name) <= _LONGEST_NAME
    if not (fits and re.fullmatch(r"(?![ .-])[^/@\\]+", name)):
        raise SwathError(
            f"{name!r} cannot name a run. Use up to {_LONGEST_NAME} characters without / \\ or @, "
            "and do not start with a dot, a hyphen or a space."
        )
    return name


def _run_names(names: Iterable[str]) -> list[RunName]:
    matches = (re.fullmatch(r"(.+)@(\d+)", name) for name in names)
    return sorted(RunName(match[1], int(match[2])) for match in matches if match)


def _cache_folder(store: str) -> Folder:
    from platformdirs import user_cache_dir

    return Folder(f"{user_cache_dir('swath')}/{make_key(os.fsencode(store)).hex()}")


class Store:
    """A store holds runs on a volume, and knows their names."""

    def __init__(self, volume: Volume, host: str | None = None, *, remote: bool = False) -> None:
        self.volume = volume
        self.host = host  # the login node that it lies behind
        # What this machine keeps of a store that is elsewhere.
        self.cache: Volume | None = _cache_folder(str(self)) if remote else None

    @classmethod
    def at(cls, location: str, say: Callable[[str], None] | None = None) -> "Store":
        """Open a folder or a bucket. `say` is told when the store keeps its caller waiting."""
        if not re.match(r"\w+://", location):
            return cls(Folder(location))
        if not (is_url(location) and re.fullmatch(r"\w+://[\w.-]+", split(location)[0], re.A)):
            raise SwathError(
                "a store is a folder, s3://BUCKET/PREFIX or gs://BUCKET/PREFIX, "
                f"not {re.sub('//[^/]*@', '//...@', location)}."
            )
        from swath.store.volumes.bucket import BucketVolume

        return cls(BucketVolume(location, say), remote=True)

    def __str__(self) -> str:
        return ":".join(filter(None, [self.host, self.volume.locate("")]))

    def exists(self) -> bool:
        """Say whether swath has made a store here. Asking makes none."""
        return bool(self._markers())

    @cached_property
    def id(self) -> str:
        """Return a random id, made on first use. It is a file's name, so it is whole or absent."""
        if not self.exists():
            self.volume.make_folder("runs")
            self.volume.create(f"store-{VERSION}-{os.urandom(8).hex()}", [])
        return self._markers()[0]

    def renew_id(self) -> None:
        """Have every host start a new index, as it must once runs' names can come again."""
        earlier = self._markers()
        self.volume.create(f"store-{VERSION}-{os.urandom(8).hex()}", [])
        for each in earlier:
            self.volume.remove(f"store-{VERSION}-{each}")
        vars(self).pop("id", None)

    def install(self, archive: "Archive") -> bool:
        """Store the runner's archive, which all runs share. Say if it was missing or damaged."""
        if self.has_whole(archive):
            return False
        self.volume.replace(archive.name, archive.build())
        return True

    def has_whole(self, archive: "Archive") -> bool:
        with suppress(StoreError):
            if self.volume.size(archive.name):  # which also makes the next read a fresh one
                return archive.is_whole(self.volume.read(archive.name))
        return False

    def runs(self, stem: str | None = None) -> list[RunName]:
        self._markers()
        return [name for name in _run_names(self.volume.list("runs")) if stem in (None, name.stem)]

    def new_name(self, stem: str, runs: Iterable[RunName]) -> RunName:
        """Return the name that follows these `runs` of a stem, and any that was just removed."""
        serials = [run.serial for run in runs]
        for note in filter(_REMOVED.fullmatch, self.volume.list("")):
            if not self._is_outdated(note):
                names = _run_names(os.fsdecode(self.volume.read(note)).split("/"))
                serials += (run.serial for run in names if run.stem == stem)
        return RunName(stem, 1 + max(serials, default=0))

    def withhold_names(self, removed: Iterable[RunName]) -> None:
        """Keep new runs from these names for as long as a host may remember the old folders.

        A scheduler that opens its output there would fail the job before a runner could look again.
        """
        if not self.volume.lag_seconds:
            return
        names = [run.exact for run in removed]
        notes = list(filter(_REMOVED.fullmatch, self.volume.list("")))
        for note in (each for each in notes if not self._is_outdated(each, if_unknown=True)):
            names.append(os.fsdecode(self.volume.read(note)))
        with suppress(StoreError):  # the disk may be full
            self.volume.create(f"removed-{os.urandom(4).hex()}", [os.fsencode("/".join(names))])
            for note in notes:
                self.volume.remove(note)

    def names(self) -> dict[RunName, str]:
        """Return each run's shortest name. A stem alone passes to the latest that has it."""
        runs = self.runs()
        latest = {run.stem: run for run in runs}
        return {run: str(run) if latest[run.stem] == run else run.exact for run in runs}

    def journals(self, run: RunName) -> list[int]:
        matches = (re.fullmatch(r"journal-(\d+)", name) for name in self.volume.list(run.folder))
        return sorted(int(match[1]) for match in matches if match)

    def find_run(self, name: str) -> RunName:
        """Find a run by its name. A stem alone means the latest run that has it."""
        runs = self.runs()
        for run in reversed(runs):
            if name in (run.stem, run.exact):
                return run
        raise SwathError(
            f"there is no run {name!r} in {self}. " + did_you_mean(name, map(str, runs))
        )

    def _is_outdated(self, note: str, *, if_unknown: bool = False) -> bool:
        age = self.volume.age(note)
        return if_unknown if age is None else age > self.volume.lag_seconds

    def _markers(self) -> list[str]:
        markers = [m for name in self.volume.list("") if (m := _MARKER.fullmatch(name))]
        for marker in markers:
            if int(marker[1]) > VERSION:
                raise StoreError(
                    f"{self} has format {marker[1]}, and this swath reads up to "
                    f"{VERSION}. Upgrade swath, or choose another store with --store."
                )
        return [marker[2] for marker in markers]
