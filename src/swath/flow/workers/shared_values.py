"""Unpickles a body that `sharing` has split. Workers import this module.

A worker loads shared values once, and gives the same objects to task after task. But first it
pickles them again, and if a task has changed them, the next one gets a fresh copy.
"""

import io
import pickle
from collections.abc import Mapping, Sequence
from hashlib import sha256
from types import SimpleNamespace
from typing import Any

import cloudpickle

from swath.flow.workers import pools
from swath.formats import fields
from swath.formats.spec import VALUE_PREFIX

_loaded: dict[tuple[bytes, ...], "_Loaded"] = {}  # those of the latest task
_changeable: set[tuple[bytes, ...]] = set()  # tasks change these, so checking is in vain
_intact: set[bytes] = set()


def name_of(data: bytes) -> bytes:
    return VALUE_PREFIX.encode() + sha256(data).hexdigest()[:32].encode()


def load_split(body: bytes, values: Mapping[bytes, bytes], inputs: set[str]) -> list[Any]:
    """Return an object for each split in it. `inputs` gains the files that are unpickled."""
    splits = [fields.split(each) for each in fields.split(body)]
    earlier = {key: _loaded[key] for _, *names in splits if (key := tuple(names)) in _loaded}
    _loaded.clear()
    objects = []
    for rest, *names in splits:
        if not names:
            objects.append(pickle.loads(rest))
            continue
        key = tuple(names)
        loaded = earlier.pop(key, None)
        if loaded and not loaded.is_unchanged():
            _changeable.add(key)
            loaded = None
        if not loaded:
            known_inputs = set(inputs)
            inputs.clear()
            loaded = _Loaded([checked(name, values) for name in names])
            if inputs:  # they lie in this task's folder
                _changeable.add(key)
            inputs |= known_inputs
            if key not in _changeable:
                loaded.note_state()
        if key not in _changeable:
            _loaded[key] = loaded
        objects.append(loaded.load(rest))
    return objects


def checked(name: bytes, values: Mapping[bytes, bytes]) -> bytes:
    data = values[name]
    if name not in _intact and name_of(data) != name:
        raise OSError("a large argument has been damaged in the store. Run again to store it anew.")
    _intact.add(name)
    return data


class _Loaded:
    """Keeps shared values in an unpickler that still knows each of their objects by its number."""

    def __init__(self, pickles: Sequence[bytes]) -> None:
        self._file = io.BytesIO()
        self._unpickler = pickle.Unpickler(self._file)
        self._state: bytes | None = None
        self._definitions: list[pools.NamedValue] = []
        self._objects = []
        for data in pickles:
            value, definitions = pools.remember(self._next, data)
            self._objects.append(value)
            self._definitions += definitions

    def load(self, rest: bytes) -> Any:
        return pools.recall(self._next(rest), self._definitions)

    def note_state(self) -> None:
        self._state = self._present_state()

    def is_unchanged(self) -> bool:
        return self._state is not None and self._state == self._present_state()

    def _next(self, data: bytes) -> Any:
        self._file.__init__(data)  # type: ignore[misc]  # which copies nothing
        return self._unpickler.load()

    def _present_state(self) -> bytes | None:
        pickler = _StatePickler()
        try:
            pickler.dump([each for each in self._objects if type(each) not in (bytes, str)])
            for attributes in pickler.left_out:
                pickler.dump(attributes)
        except Exception:
            return None
        return pickler.digest.digest()


class _StatePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Hashes a pickle, and finds the attributes that an object's own way of pickling may omit."""

    def __init__(self) -> None:
        def write(data: Any) -> None:
            digest.update(data.raw() if isinstance(data, pickle.PickleBuffer) else data)

        self.digest = digest = sha256()
        self.left_out: list[object] = []
        super().__init__(SimpleNamespace(write=write), 5)

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, type) and has_own_pickling(type(value)):
            self.left_out.append(object.__getstate__(value))
        return super().reducer_override(value)


def has_own_pickling(kind: type) -> bool:
    names = ("__reduce_ex__", "__reduce__", "__getstate__")
    return any(getattr(kind, name) is not getattr(object, name) for name in names)
