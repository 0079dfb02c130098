"""Checks that the folders which steps will publish in can be written."""

import errno
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from swath.buckets import url_in
from swath.flow.graph.step import Step
from swath.flow.mistakes import Mistake
from swath.flow.results.publishing import folder_for

_UNKNOWN = "\0"


class _Unknown:
    """Fills a placeholder of any form, such as {file.stem} or {n:03}, whose value is not known."""

    def __getattr__(self, _name: str) -> "_Unknown":
        return self

    def __format__(self, _form: str) -> str:
        return _UNKNOWN


def _template(step: Step) -> str:
    publish = step.settings.publish
    return publish if isinstance(publish, str) and step.outputs.has_files else ""


def names_in(step: Step) -> set[str]:
    """Return the names of the placeholders in a step's `publish`."""
    return set(re.findall(r"(?<![${])\{(\w+)", _template(step)))


def _folder(step: Step, values: Mapping[str, Any]) -> str:
    """Fill in `publish` as far as the values and the step's constants go. A URL gives nothing."""
    if not (template := _template(step)):
        return ""
    given = {name: step.keywords[name] for name in names_in(step) & step.keywords.keys()}
    known = {name: step.parameters.argument(name, each) for name, each in given.items()}
    trusted = dict.fromkeys(re.findall(r"\{(\w+)", template), _Unknown()) | known
    folder = folder_for(template, {**trusted, **values}, trusted.keys() - values.keys())
    return "" if url_in(folder) else os.path.join(os.getcwd(), folder)


def top_folder(step: Step) -> str:
    """Return the folder on this machine that has all that a step publishes, if that is known."""
    front, unknown, _ = _folder(step, {}).partition(_UNKNOWN)
    return front and os.path.normpath(os.path.dirname(front) if unknown else front)


def check_top_folder(step: Step) -> None:
    if not (folder := top_folder(step)):
        return
    try:
        # Really written, since permissions do not tell of root's limits. It leaves no file.
        TemporaryFile(dir=_nearest(folder)).close()
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ESTALE) and _is_only_remembered(_nearest(folder)):
            return
        with suppress(OSError):
            if _UNKNOWN in _folder(step, {}) and any(map(os.DirEntry.is_dir, _entries(folder))):
                return  # each task's own folder may be among those
        _refuse(step, folder, error.errno or errno.EACCES)


def check_tasks_folder(step: Step, values: Mapping[str, Any]) -> None:
    if (folder := _folder(step, values)) and _UNKNOWN not in folder:
        folder = os.path.normpath(folder)
        if not os.path.isdir(nearest := _nearest(folder)):
            _refuse(step, folder, errno.ENOTDIR)
        elif not os.access(nearest, os.W_OK | os.X_OK):
            _refuse(step, folder, errno.EACCES)


def _refuse(step: Step, folder: str, reason: int) -> None:
    with suppress(OSError):  # results that were made read-only may well be up to date
        published = step.run.files.published
        places = (entry.path for entry in _entries(os.path.realpath(folder)))
        if any(published.at(place) or published.below(place) for place in places):
            return
    nearest = _nearest(folder)
    cause = f"cannot be written ({os.strerror(reason)})"
    raise Mistake(
        f"cannot publish in {folder}: {'it' if nearest == folder else nearest} "
        f"{cause if os.path.isdir(nearest) else 'is not a folder'}. Choose another folder."
    )


def _is_only_remembered(folder: str) -> bool:
    """Say whether another host has removed a folder, or one above it, that this one still shows."""
    with suppress(OSError):
        return any(
            each.name not in os.listdir(each.parent)
            for each in (Path(folder), *Path(folder).parents[:-1])
        )
    return True


def _entries(folder: str) -> list[os.DirEntry[str]]:
    return list(os.scandir(folder))


def _nearest(folder: str) -> str:
    """Return the folder, or the nearest path above it that exists."""
    while not os.path.exists(folder):  # a link may lead to a folder that is yet to be made
        folder = os.path.dirname(folder)
    return folder
