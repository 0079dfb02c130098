"""Finds where `publish` sends each file. No value from a task's item may lead out of its folder."""

import os
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from swath.buckets import url_in
from swath.flow.mistakes import Mistake
from swath.flow.outputs import expand
from swath.formats.paths import expand_path
from swath.model.errors import explaining

_ESCAPE = (
    "publish cannot use {}, which could lead outside its folder. "
    "Change the value, or pass a folder as a keyword argument."
)


def folder_for(template: str, fields: Mapping[str, Any], trusted: Collection[str]) -> str:
    """Fill in a `publish` folder. Only the author's constants, in `trusted`, may lead anywhere."""
    values: dict[str, str] = {}

    def mark(name: str, text: str) -> str:
        if name in trusted:
            return text
        values[name] = text
        return "\0"

    with explaining("publish", raised=Mistake):
        template = expand_path(template, lambda text: text.replace("{", "{{").replace("}", "}}"))
    base = os.path.dirname(expand(template, fields, "publish", mark).partition("\0")[0])
    folder = expand(template, fields, "publish", lambda _, text: text)
    if values:
        climbs = ".." in folder[len(base) :].split("/")
        outside = climbs or os.path.isabs(folder) != os.path.isabs(base)
        if outside or (url_in(folder) and not url_in(base)) or "\0" in folder:
            shown = ", ".join(f"{name} = {text!r}" for name, text in values.items())
            raise Mistake(_ESCAPE.format(shown))
    return _checked(folder)


def path_from(function: Callable[..., Any], item: Any, name: str) -> str | None:
    chosen = function(item, name)
    if chosen is None:
        return None
    if not isinstance(chosen, str | os.PathLike):
        raise Mistake(f"the publish function returned {chosen!r}, which is not a path or None.")
    path = str(os.fspath(chosen))
    for field, text in item.items() if isinstance(item, dict) else [("the item", item)]:
        if isinstance(text, str):
            is_rooted = text.startswith(("/", "~")) or url_in(text)
            leads = is_rooted and os.path.normpath(path).startswith(os.path.normpath(text))
            if leads or (".." in text.split("/") and ".." in path.split("/")):
                raise Mistake(_ESCAPE.format(f"{field} = {text!r}"))
    return _checked(os.path.expanduser(path))


def _checked(path: str) -> str:
    if re.match(r"\w+://", path) and not url_in(path):
        raise Mistake(f"cannot publish to {path}. Give a folder, or an s3:// or gs:// URL.")
    return path
