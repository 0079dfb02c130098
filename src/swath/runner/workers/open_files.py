"""Writes out the outputs that a call left open, as the end of a script would, but in order.

Python's own exit may close a file before the gzip or zip object that still has to write to it.
"""

import atexit
import gc
import io
from collections.abc import Mapping
from types import FrameType, ModuleType
from typing import Any

_MOST_LAYERS = 8


def close_files(names: Mapping[int, str]) -> str:
    """Close these descriptors' objects, and return what went wrong. The worker must then end."""
    atexit._run_exitfuncs()
    everything = gc.get_objects()
    owners = [each for each in everything if _is_finalized(each)]
    members = {id(owner): _members(owner) for owner in owners}
    for file in owners:
        if isinstance(file, io.FileIO) and not file.closed and file.fileno() in names:
            name, layers = names[file.fileno()], [[file]]
            for _ in range(_MOST_LAYERS):
                inner = set(map(id, layers[-1]))
                layers.append([each for each in owners if inner & members[id(each)]])
            outermost_first = {id(each): each for layer in reversed(layers) for each in layer}
            try:
                for each in outermost_first.values():
                    _finish(each)
            except Exception as error:
                return f"it left {name!r} open, and closing that failed: {error}"
    return ""


def _is_finalized(value: object) -> bool:
    kind = type(value)
    return any("__del__" in vars(base) for base in kind.__mro__) and not hasattr(kind, "send")


def _members(owner: object) -> set[int]:
    """Return the ids of what it holds, also within a container or a helper object."""
    found: set[int] = set()
    layer = [owner]
    for _ in range(3):
        passable = (e for e in layer if not isinstance(e, (type, ModuleType, FrameType)))
        layer = gc.get_referents(
            *(each for each in passable if not callable(each) or each is owner)
        )
        found.update(map(id, layer))
        layer = [each for each in layer if not isinstance(each, io.IOBase)]
    return found - {id(owner)}


def _finish(owner: Any) -> None:
    if isinstance(owner, io.IOBase):
        owner.close()
    else:
        owner.__del__()
