"""Keeps a store's record of the project's folder that holds it, and so notices a move or a copy.

A project has moved only if a run starts in a new folder, and the store itself lies in that where it
lay in the last one. Another project that shares the store, by its path or by a link, never passes.
"""

import os
from contextlib import suppress

import msgspec

from swath.model.errors import StoreError
from swath.model.project import UNMOVED, Project
from swath.store import journal, turns
from swath.store.layout import Store
from swath.store.volumes.folder import Folder

_FILE = "store-project"


class _Record(msgspec.Struct):
    """This is the content of the store's file. Paths are bytes, since they need not be text."""

    store: bytes  # relative to the project
    folders: list[bytes]  # resolved, from the first to the present one
    inode: int  # of the present one
    runs: list[str] = []  # the folders of those from before the last move


def project_of(store: Store) -> Project:
    """Return the project as it is now. This writes nothing."""
    record = _updated(store, _stored(store))
    if not (record and record.folders[1:]):
        return UNMOVED
    *before, present = folders = list(map(os.fsdecode, record.folders))
    return Project(
        folders, [each for each in before if not _is_same(each, present)], {*record.runs}
    )


def remember_project(store: Store) -> None:
    """Write down where the project is. Call it before a run is claimed."""
    stored = _stored(store)
    if (record := _updated(store, stored)) and record != stored:
        if record.folders[1:] and not (stored and stored.folders == record.folders):
            store.renew_id()  # or a copy would share its index with the original
        store.volume.replace(_FILE, msgspec.msgpack.encode(record))


def runs_of_original(store: Store, project: Project) -> set[str]:
    """Return the folders of the runs that came with a copy. Their jobs are the original's."""
    if not project.former:
        return set()
    place = os.path.relpath(os.path.realpath(store.volume.locate("")), project.folder)
    originals = [Store(Folder(f"{each}/{place}")) for each in project.former]
    with suppress(StoreError):
        return {run.folder for each in originals for run in each.runs()} & {*project.earlier_runs}
    return set(project.earlier_runs)  # an original is there, and is not ours to read


def _stored(store: Store) -> _Record | None:
    with suppress(msgspec.DecodeError, StoreError):  # without one, the claims have to do
        if isinstance(store.volume, Folder):
            record = msgspec.msgpack.decode(store.volume.read(_FILE), type=_Record)
            return record if record.folders else None
    return None


def _updated(store: Store, record: _Record | None) -> _Record | None:
    if not isinstance(store.volume, Folder):
        return None
    try:
        here, inode = os.getcwdb(), os.stat(".").st_ino
    except OSError:
        return record
    real = os.fsencode(os.path.realpath(store.volume.locate("")))
    if not real.startswith(here + b"/") or os.path.ismount(real):
        return record
    place = real[len(here) + 1 :]
    record = record or _Record(place, [_from_claims(store, here, place) or here], inode=0)
    last = record.folders[-1]
    if last == here:
        return _Record(place, record.folders, inode, record.runs)
    former_store = os.path.join(last, place)
    if place != record.store or (_is_same(former_store, real) and not _is_same(last, here)):
        return record
    if inode != record.inode and _has_files(last) and not os.path.isdir(former_store):
        return _Record(place, [here], inode)  # the store has come alone, to another project
    between = [each for each in record.folders[1:] if each != here]
    runs = [run.folder for run in store.runs()]
    return _Record(place, [record.folders[0], *between, here], inode, runs)


def _from_claims(store: Store, here: bytes, place: bytes) -> bytes | None:
    """Return the folder that a store came from, if a release that kept no record left it."""
    claims = filter(None, (journal.read_claim(store, run) for run in store.runs()))
    folders = [os.fsencode(os.path.realpath(e.folder)) for e in sorted(claims, key=turns.turn_of)]
    if not folders or any(os.path.commonpath([each, here]) == here for each in folders):
        return None
    last = min(each for each in folders if os.path.commonpath([each, folders[-1]]) == each)
    # A folder that is still there, and has no twin of this store, is that of another project.
    original = Store(Folder(os.fsdecode(os.path.join(last, place))))
    with suppress(StoreError):
        if not os.path.exists(last) or (original.exists() and original.id == store.id):
            return last
    return None


def _is_same(one: str | bytes, other: str | bytes) -> bool:
    with suppress(OSError):
        return os.path.samefile(one, other)
    return False


def _has_files(folder: bytes) -> bool:
    with suppress(OSError):
        return bool(os.listdir(folder))
    return False
