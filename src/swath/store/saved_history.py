"""This module saves how far a large live run has been replayed, so that a later look reads only on.

The file is a pickle of swath's own objects. It lies in this host's private folder and never in the
store, and it is only a cache: one that does not fit is passed over.
"""

import io
import pickle
import sys
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Any

from msgspec import Struct, structs

from swath.formats import frames
from swath.model.errors import StoreError
from swath.model.tasks import make_key
from swath.store.history import History
from swath.store.layout import RunName, Store
from swath.store.volumes.folder import Folder
from swath.transport.private import private_folder

_SAVED = ("formats", "model", "state", "store", "store/logs")
_LEAST_TASKS = 20_000  # fewer are replayed in a moment


def current_history(store: Store, run: RunName, time: float) -> History:
    """Replay a run, from where the last look on this host stopped if there was one."""
    name = _name_for(store, run)
    began_at, history = monotonic(), _load(name, store)
    loaded_at = monotonic()
    if not (history and history.read_on(time)):
        history = History(store, run, time)
    elif monotonic() - loaded_at < loaded_at - began_at:  # saving would cost more than it spares
        return history
    with suppress(StoreError):
        cache = Folder(private_folder())
        if not (history.can_read_on and len(history) >= _LEAST_TASKS):
            cache.remove(name)
        else:
            _Pickler(buffer := io.BytesIO(), store).dump(history)
            cache.make_folder("overviews")
            cache.replace(name, frames.frame(buffer.getvalue(), 0))
    return history


def _name_for(store: Store, run: RunName) -> str:
    """Return a name that also changes with the code whose objects are saved."""
    source = Path(__file__).parents[1]
    times = [each.stat().st_mtime_ns for name in _SAVED for each in source.glob(f"{name}/*.py")]
    marks = [store.volume.locate(run.folder), sys.version, sorted(times)]
    return f"overviews/{make_key(ascii(marks).encode()).hex()}"


def _load(name: str, store: Store) -> History | None:
    with suppress(Exception):
        data = frames.body_at(Folder(private_folder()).read(name), 0, 0)
        history: History = _Unpickler(io.BytesIO(data or b""), store).load()
        return history
    return None


def _of_this_process(name: str) -> None:
    """Stand for the store or its volume, which `_Unpickler` puts in."""


def _set_fields(value: Struct, fields: dict[str, Any]) -> None:
    for name, each in fields.items():
        setattr(value, name, each)


def _blank(kind: type[Struct]) -> Struct:
    return kind(**dict.fromkeys(kind.__struct_fields__))


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, store: Store) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._names = {id(store): "store", id(store.volume): "volume"}

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self._names:
            return _of_this_process, (self._names[id(value)],)
        if isinstance(value, Struct) and not value.__struct_config__.frozen:
            # Its fields come afterwards, since they may lead back to it.
            return _blank, (type(value),), structs.asdict(value), None, None, _set_fields
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, store: Store) -> None:
        super().__init__(file)
        self._own = {"store": store, "volume": store.volume}

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self._own.__getitem__ if found is _of_this_process else found
