"""What the paths count as that a task holds in globals, closures and objects.

They are no inputs: a task gets them as they are, and they need not exist. One that does counts as
an input would, unless the code only writes to it.
"""

import dataclasses
import glob
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import repeat
from pathlib import PurePath
from types import CodeType
from typing import Any, cast

from swath.flow.fingerprint import Text
from swath.flow.modules import Source
from swath.flow.path_uses import Use, path_uses
from swath.flow.project import is_software, workflow_files
from swath.flow.stamps import Stamps
from swath.flow.usage import texts_in


class HeldPaths:
    """For the tasks that run the same code."""

    def __init__(self, stamps: Stamps, codes: list[CodeType]) -> None:
        self._stamps = stamps
        self._uses = path_uses(codes)
        texts = {text for code in codes for text in texts_in(code.co_consts)}
        self._code_texts = [Text(text, text, False) for text in texts]
        self._is_mixed = lru_cache(256)(self._has_more_than_inputs)
        self._matches = lru_cache(4096)(_matches)

    def stamps(self, texts: list[Text], shared: list[Text], inputs: set[str]) -> list[bytes]:
        """Return the parts for these texts. Those that all tasks share may complete them."""
        paths: set[str] = set()
        for path in (each for each in texts if each.is_path and not self._is_output(each)):
            if self._is_mixed(path):
                paths.update(self._named_in(path, [*texts, *shared, *self._code_texts]))
            else:
                paths.add(path.text)
        for path in (each for each in shared if each.is_path and not self._is_output(each)):
            if self._is_mixed(path):
                paths.update(self._named_in(path, texts))
        held = [each for each in (*texts, *shared) if each.is_path]
        outputs = {each.text for each in held if self._is_output(each)}
        outputs -= {each.text for each in held if not self._is_output(each)}
        files = (
            p for p in sorted(paths - inputs - outputs) if os.path.isfile(p) or os.path.isdir(p)
        )
        return [os.fsencode(path) + b"\0" + (self._stamps.state_of(path) or b"") for path in files]

    def may_write(self, name: str) -> bool:
        return Use.WRITE in self._uses.get(name, Use.NONE)

    def _is_output(self, text: Text) -> bool:
        return self._uses.get(text.name) is Use.WRITE

    def _has_more_than_inputs(self, path: Text) -> bool:
        """Whether it is a folder that changes with each run, and so cannot count whole."""
        use = self._uses.get(path.name, Use.READ)
        if Use.LIST in use or not os.path.isdir(path.text):
            return False
        inside = os.path.join(os.path.realpath(path.text), "")
        busy = [os.getcwd(), os.path.expanduser("~"), *workflow_files()]
        busy += "/tmp", "/var/tmp", os.environ.get("TMPDIR", "/tmp")
        holds_busy = any(f"{os.path.realpath(each)}/".startswith(inside) for each in busy)
        return Use.WRITE in use or holds_busy or is_software(inside)

    def _named_in(self, folder: Text, texts: list[Text]) -> Iterator[str]:
        """Yield what the texts name within a folder, wholly or by its ending."""
        written = {each.text for each in self._code_texts if self._is_output(each)}
        for each in texts:
            if not (each.is_path or self._is_output(each)):
                for path in self._matches(folder.text, each.text):
                    if not any(path.endswith(text) for text in written - {each.text}):
                        yield path


def _matches(folder: str, text: str) -> list[str]:
    text = text.strip("/")
    if (not any(map(str.isalnum, text)) and "*" not in text) or "\0" in text:
        return []
    if os.path.exists(path := os.path.normpath(f"{folder}/{text}")):
        return [path]
    if "*" not in text and text[0] not in "._-":
        return []
    pattern = text if "*" in text else f"*{glob.escape(text)}"
    return glob.glob(f"{glob.escape(folder)}/{pattern}", recursive=True)


def paths_of_modules(
    sources: Mapping[str, Source], codes: list[CodeType]
) -> tuple[list[Text], list[CodeType]]:
    """Return the modules' globals that are paths and that the code reaches, and all that code.

    A module's function is reached if its name is mentioned. Only a module that the driver has
    imported shows its globals.
    """
    held = [
        (name, path)
        for module in sources
        for variable, value in list(getattr(sys.modules.get(module), "__dict__", {}).items())
        for name, path in _paths_in(variable, value)
    ]
    if not held:
        return [], codes
    waiting: dict[str, list[CodeType]] = {}
    for code in (code for source in sources.values() for code in source.functions):
        is_named = code.co_name.isidentifier() and not code.co_name.startswith("__")
        owner = code.co_qualname.replace(".<locals>", "").rpartition(".")[0].rpartition(".")[2]
        waiting.setdefault(code.co_name if is_named else owner, []).append(code)
    reached, names = list(codes), set[str]()
    for code in reached:
        new = {*code.co_names, *texts_in(code.co_consts)} - names
        names |= new
        reached += (each for name in new for each in waiting.pop(name, ()))
    return [Text(str(path), name, True) for name, path in held if name in names], reached


def _paths_in(name: str, value: object) -> Iterator[tuple[str, PurePath]]:
    """Yield a global that is an absolute path, or those of its direct members that are."""
    members: Iterable[tuple[Any, object]] = [(name, value)]
    if type(value) in (list, tuple, set, frozenset):
        members = zip(repeat(name), cast("Iterable[object]", value))
    elif type(value) is dict:
        members = zip(repeat(name), value.values())
    elif issubclass(type(value), type) or dataclasses.is_dataclass(type(value)):
        members = getattr(value, "__dict__", {}).items()
    for key, each in members:
        if issubclass(type(each), PurePath) and (path := cast(PurePath, each)).is_absolute():
            yield key, path
