"""How a call's spec names the large values that it shares with others: as inputs of their own."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import BinaryIO

from .spec import Item, Spec

PREFIX = ".swath-value-"  # followed by a digest of the value


def take_values(task: Spec) -> tuple[Spec, list[Item]]:
    """Return the task with only those inputs that belong in its folder, and the others."""
    values = [item for item in task.inputs if item.name.startswith(PREFIX)]
    if values:
        task = task._replace(inputs=[i for i in task.inputs if not i.name.startswith(PREFIX)])
    return task, values


def read_values(items: Iterable[Item], open_stored: Callable[[str], BinaryIO]) -> list[bytes]:
    """Return the name of each, and then its bytes. None is small enough to be packed."""
    parts = []
    for item in items:
        with open_stored(item.path) as file:
            parts += [item.name.encode(), file.read()]
    return parts
