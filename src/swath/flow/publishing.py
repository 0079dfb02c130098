"""Copies outputs to where the user wants them. A reader sees a whole file or none."""

import os
import shutil
from collections import deque
from collections.abc import Callable, Collection, Container, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from swath.buckets import is_url, split, url_in
from swath.flow.mistakes import Mistake
from swath.flow.outputs import expand
from swath.formats import trees
from swath.formats.spec import Item
from swath.model.errors import SwathError
from swath.model.tasks import StoredFiles

_COPIES_AT_A_TIME = 4
_ESCAPE = (
    "publish cannot use {}, which could lead outside its folder. "
    "Change the value, or pass a folder as a keyword argument."
)


def folder_for(template: str, fields: Mapping[str, Any], trusted: Collection[str]) -> str:
    """`trusted` names the constants, which the author chose, so they may lead anywhere."""
    values: dict[str, str] = {}

    def mark(name: str, text: str) -> str:
        if name in trusted:
            return text
        values[name] = text
        return "\0"

    template = os.path.expanduser(template)
    base = os.path.dirname(expand(template, fields, "publish", mark).partition("\0")[0])
    folder = expand(template, fields, "publish", lambda _, text: text)
    if values:
        climbs = ".." in folder[len(base) :].split("/")
        outside = climbs or os.path.isabs(folder) != os.path.isabs(base)
        if outside or (url_in(folder) and not url_in(base)) or "\0" in folder:
            shown = ", ".join(f"{name} = {text!r}" for name, text in values.items())
            raise Mistake(_ESCAPE.format(shown))
    return folder


def path_from(function: Callable[..., Any], item: Any, name: str) -> str | None:
    chosen = function(item, name)
    if chosen is None:
        return None
    if not isinstance(chosen, str | os.PathLike):
        raise Mistake(f"the publish function returned {chosen!r}, which is not a path or None.")
    path = str(os.fspath(chosen))
    for field, text in item.items() if isinstance(item, dict) else [("the item", item)]:
        if isinstance(text, str):
            leads = (os.path.isabs(text) or url_in(text)) and os.path.normpath(path).startswith(
                os.path.normpath(text)
            )
            if leads or (".." in text.split("/") and ".." in path.split("/")):
                raise Mistake(_ESCAPE.format(f"{field} = {text!r}"))
    return path


class Publisher:
    """Small files are written at once. Large ones are copied by threads, while the run goes on."""

    def __init__(
        self, folder: str, files: StoredFiles, inputs: Container[str], wake: Callable[[], None]
    ) -> None:
        self._folder = folder
        self._files = files
        self._inputs = inputs
        self._wake = wake
        self._publishers: dict[str, str] = {}  # by destination
        self._pool = ThreadPoolExecutor(_COPIES_AT_A_TIME, "swath-publish")
        self._copies: deque[Future[None]] = deque()

    def publish(self, item: Item, path: str, task: str) -> None:
        target = url_in(path) or os.path.normpath(os.path.join(self._folder, path))
        if target in self._publishers:
            raise Mistake(
                f"two files would be published as {path}; the other is from "
                f"{self._publishers[target]}. Put a {{field}} in publish or in the output's name."
            )
        if target in self._inputs or (self._folder + "/").startswith(target.rstrip("/") + "/"):
            raise Mistake(f"publishing {path} would replace an input or the run's own folder.")
        if is_url(target) and (
            not split(target)[1] or f"{self._files.locate('')}/".startswith(f"{target}/")
        ):
            raise Mistake(f"publishing {path} would replace a whole bucket or the store.")
        self._publishers[target] = task
        if item.packed and not is_url(target):
            self._place(item, target)
        else:
            place = self._upload if is_url(target) else self._place
            self._copies.append(self._pool.submit(place, item, target))
            self._copies[-1].add_done_callback(lambda _: self._wake())

    def is_idle(self) -> bool:
        while self._copies and self._copies[0].done():
            self._copies.popleft().result()
        return not self._copies

    def close(self, *, finish: bool) -> None:
        self._pool.shutdown(cancel_futures=not finish)
        if finish:
            self.is_idle()

    def _upload(self, item: Item, url: str) -> None:
        from swath.flow import remote

        try:
            remote.publish(item._replace(path=item.path and self._files.locate(item.path)), url)
        except OSError as error:
            raise SwathError(f"cannot publish {url}: {error.strerror or error}.") from None

    def _place(self, item: Item, target: str) -> None:
        folder = os.path.dirname(target)
        temporary = os.path.join(folder, f".swath-{os.urandom(6).hex()}")
        try:
            if self._is_current(target, item):
                return
            os.makedirs(folder, exist_ok=True)
            if item.packed:
                trees.unpack(item.packed, temporary)
            else:
                self._files.copy_to(item.path, temporary)
            _swap(temporary, target)
        except OSError as error:
            raise SwathError(f"cannot publish {target}: {error.strerror or error}.") from None
        finally:
            _remove(temporary)

    def _is_current(self, target: str, item: Item) -> bool:
        try:
            if item.packed:
                return trees.pack(target, 2 * len(item.packed) + 4096) == item.packed
            return self._files.is_copy(item.path, target)
        except OSError:
            return False


def _swap(new: str, target: str) -> None:
    """No call replaces one folder by another, so for an instant neither is there."""
    if not (os.path.isdir(new) and os.path.lexists(target)):
        os.replace(new, target)
        return
    os.rename(target, old := f"{new}.old")
    os.rename(new, target)
    _remove(old)


def _remove(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(OSError):
            os.unlink(path)
