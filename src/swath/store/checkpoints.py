"""This module finds the checkpoints in a store, and says which task each belongs to."""

import re
from typing import NamedTuple

from swath.formats.checkpoints import FOLDER, HOME, MEMBER, SAVED, numbered
from swath.store import journal
from swath.store.layout import RunName, Store
from swath.store.volumes.volume import Volume


class Owner(NamedTuple):
    """An owner is one task of the run whose logs have this salt."""

    salt: int
    task: int


class Home(NamedTuple):
    """A home is one checkpoint's folder in the store, with what its name says."""

    path: str
    key: bytes  # empty if its task had none
    first_owner: Owner

    @classmethod
    def of(cls, key: bytes, owner: Owner) -> "Home":
        name = f"{key.hex() or 'none'}-{owner.salt:08x}-{owner.task}"
        return cls(f"{FOLDER}/{name}", key, owner)


class Standing(NamedTuple):
    """This is what the marks in a home say."""

    owner: Owner | None  # None if it was given up
    owners: int  # how often it has passed on
    saved: list[int]  # the places of the tasks that have changed it
    foreign: str  # a name in it that is not swath's, if any

    def next_mark(self, home: Home) -> str:
        return f"{home.path}/owner-{self.owners + 1}"


def homes_in(volume: Volume) -> list[Home]:
    matches = filter(None, (re.fullmatch(HOME, name, re.A) for name in volume.list(FOLDER)))
    return [
        Home(
            f"{FOLDER}/{match[0]}",
            bytes.fromhex(match[1].replace("none", "")),
            Owner(int(match[2], 16), int(match[3])),
        )
        for match in matches
    ]


def standing_of(volume: Volume, home: Home) -> Standing:
    names = volume.list(home.path)
    owner = home.first_owner if names else None
    if owners := max(numbered("owner", names), default=0):
        words = re.fullmatch(rb"(\d+) (\d+)", volume.read(f"{home.path}/owner-{owners}"))
        owner = Owner(int(words[1]), int(words[2])) if words else None
    foreign = next((name for name in names if not re.fullmatch(MEMBER, name)), "")
    return Standing(owner, owners, numbered(SAVED, names), foreign)


def take_over(volume: Volume, home: Home, standing: Standing, owner: Owner) -> bool:
    """Give a checkpoint to another task. Of two rivals, one gets True."""
    return volume.create(standing.next_mark(home), [b"%d %d" % owner])


def runs_by_salt(store: Store) -> dict[int, RunName]:
    """Return the runs in the order in which they began, as far as their hosts' clocks tell."""
    claims = ((journal.read_claim(store, run), run) for run in store.runs())
    return {salt: run for _, salt, run in sorted((c.time, c.salt, r) for c, r in claims if c)}
