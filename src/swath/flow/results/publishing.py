"""Copies or links outputs to where the user wants them, and harms nothing else there.

A file that is at an output's destination makes way, unless it is an input, part of the store or
another task's result. Which files are inputs is known only once the last task has been made. So a
file waits until then to be replaced, unless the same process published it and it is as it was left.

A folder is merged into one that is there. Of what else that holds, only the files go that an
earlier version of the same output brought.
"""

import os
import re
import threading
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from swath.buckets import is_url, split, url_in
from swath.flow.background import Background
from swath.flow.mistakes import Mistake
from swath.flow.outputs import expand
from swath.flow.results.copying import link_state
from swath.flow.results.deliveries import Delivery, LocalDelivery, State
from swath.formats.ownership import Guard, Refused
from swath.formats.paths import expand_path
from swath.formats.spec import Item
from swath.formats.walking import folders_above, is_within
from swath.model.errors import SwathError, explaining
from swath.model.makers import Maker, note_maker
from swath.model.tasks import Published, Record, StoredFiles
from swath.model.units import plural

# Among the published files, a place that starts so is a note on a stored output: its `link_state`.
_NOTE = "linked:"
_CURE = "Publish to another folder, or give the output another name."
_ESCAPE = (
    "publish cannot use {}, which could lead outside its folder. "
    "Change the value, or pass a folder as a keyword argument."
)

Afterwards = Callable[[Delivery], None]  # hears on any thread that an output has been published


class _NotYet(Exception):
    """What is at the destination may still turn out to be an input."""


class Publisher:
    """Publishes small outputs at once, and large ones by threads while the run goes on."""

    def __init__(
        self,
        folder: str,
        files: StoredFiles,
        guard: Guard,
        inputs: Container[str],
        wake: Callable[[], None],
    ) -> None:
        self.is_dry = False  # then it only checks the destinations
        self._folder = folder
        self._files = files
        self._guard = guard
        self._inputs = inputs
        self._lock = threading.Lock()
        self._claims: dict[str, str] = {}  # the process that publishes there, by resolved path
        self._inputs_known = False
        self._waiting: list[tuple[str, Callable[[], None]]] = []  # each with its place
        self._background = Background("publish", wake)

    def publish(
        self,
        outputs: Sequence[tuple[Item, str]],
        process: str,
        record: Record,
        *,
        link: bool = False,
        afterwards: Mapping[str, Afterwards] | None = None,
    ) -> None:
        """Publish one task's outputs, each with its path. `afterwards` goes by their names."""
        targets = self.destinations({item.name: path for item, path in outputs})
        for item, _ in () if self.is_dry else outputs:
            if not (target := targets.get(item.name)):
                continue
            then = afterwards.get(item.name) if afterwards else None
            maker = Maker(process, item.name, record)
            if item.packed and not is_url(target):
                self._begin(item, target, maker, link, then)
            else:
                self._background.start(partial(self._begin, item, target, maker, link, then))

    def destinations(self, paths: Mapping[str, str]) -> dict[str, str]:
        """Return where a task's outputs go, but for those that come with another one."""
        targets = {name: self._target(path) for name, path in paths.items()}
        return {name: targets[name] for name in targets if not _comes_with_a_folder(name, targets)}

    def claim(self, places: Iterable[str], process: str) -> None:
        """Keep other outputs from the places of one that is published, or is about to be."""
        with self._lock:
            for place in dict.fromkeys(places):
                self._check_unclaimed(place, process)
                self._claims[place] = process

    def has_changed_links(self, item: Item) -> bool:
        """Say whether anything has been done to a stored output since it was last linked."""
        note, source = self._files.published.at(_NOTE + item.path), self._files.path_here(item.path)
        return bool(source) and link_state(str(source)) != (note.version if note else "")

    def inputs_are_known(self) -> None:
        """Let the outputs that have waited go ahead, since no task is left to be made."""
        with self._lock:
            self._inputs_known = True
            waiting, self._waiting = self._waiting, []
        for _, deliver in waiting:
            self._background.start(deliver)

    def is_idle(self) -> bool:
        self._background.advance()
        return self._background.is_idle()

    def close(self, say: Callable[[str], None], *, finish: bool) -> None:
        self._background.close(finish=finish)
        waiting, self._waiting = self._waiting, []
        if waiting:
            say(
                f"{plural(len(waiting), 'output')} could not be published yet, such as "
                f"{self._shown(waiting[0][0])}: a file is there that may be an input of a "
                "task that did not run. Remove that file, or finish the run."
            )
        try:
            if finish:
                self.is_idle()
        finally:
            self._files.published.flush()

    def _target(self, path: str) -> str:
        target = url_in(path) or os.path.normpath(os.path.join(self._folder, path))
        if target in self._inputs and (is_url(target) or not os.path.isdir(target)):
            raise Mistake(f"publishing {path} would replace an input. {_CURE}")
        if is_within(self._folder, target):
            raise Mistake(f"publishing {path} would replace the run's own folder. {_CURE}")
        if is_url(target) and not split(target)[1]:
            raise Mistake(f"publishing {path} would replace a whole bucket. {_CURE}")
        return target

    def _begin(
        self, item: Item, target: str, maker: Maker, link: bool, then: Afterwards | None
    ) -> None:
        try:
            if is_url(target):
                from swath.flow.results.buckets import BucketDelivery

                delivery: Delivery = BucketDelivery(item, target, self._files)
            else:
                delivery = LocalDelivery(item, target, self._files, link, self._background.stopping)
            with self._lock:
                for place in (places := [delivery.root, *delivery.file_places]):
                    self._guard.check_new(place)
            self.claim(places, maker.process)
        except OSError as error:
            raise self._failure(error, target, maker.process) from None
        self._deliver(delivery, maker, item.path if link else "", then)

    def _deliver(
        self, delivery: Delivery, maker: Maker, linked: str, then: Afterwards | None
    ) -> None:
        """`linked` is the output's path in the store, if links to it are wanted."""
        process = maker.process
        try:
            changed = delivery.write(partial(self._make_way, delivery, process))
            # A folder's files are noted anyway, so that one which an early release left is known.
            if changed or delivery.is_folder:
                for place, state in delivery.states.items():
                    self._files.published.add(place, Published(delivery.root, process, *state))
            note_maker(self._files.published, delivery.root, maker, is_new=changed)
            if source := linked and self._files.path_here(linked):
                note = _NOTE + linked
                self._files.published.add(note, Published(note, "", 0, link_state(source)))
            if then:
                then(delivery)
        except _NotYet:
            again = partial(self._deliver, delivery, maker, linked, then)
            with self._lock:
                if not self._inputs_known:
                    self._waiting.append((delivery.root, again))
                    return
            again()
        except OSError as error:
            raise self._failure(error, delivery.root, process) from None

    def _make_way(
        self, delivery: Delivery, process: str, in_the_way: Mapping[str, State | None]
    ) -> None:
        """Raise unless these files may be replaced, and remove those that the output has lost."""
        if not (in_the_way or delivery.is_folder):
            return
        published = self._files.published
        with self._lock:
            is_safe = True
            for place, state in in_the_way.items():
                if place != delivery.root and place not in delivery.file_places:
                    self._check_unclaimed(place, process)
                entry = published.at(place)
                is_own = bool(entry and entry[2:] == state)
                self._guard.check_replace(place, is_own=is_own)
                is_safe &= bool(entry and is_own and entry.process == process)
            if not (is_safe or self._inputs_known):
                raise _NotYet
            for place, entry in published.below(delivery.root).items():
                is_lost = place not in self._claims and entry.process == process
                if is_lost and delivery.state_of(place) == entry[2:]:
                    with suppress(Refused):
                        self._guard.check_replace(place, is_own=True)
                        delivery.remove(place)

    def _check_unclaimed(self, place: str, process: str) -> None:
        if place in self._claims:
            raise SwathError(
                f"{process}: two files would be published as {self._shown(place)}; the other is "
                f"from {self._claims[place]}. Put a {{field}} in publish or in the output's name."
            )

    def _failure(self, error: OSError, target: str, process: str) -> SwathError:
        if isinstance(error, Refused):
            place = self._shown(error.filename)
            return SwathError(f"{process}: cannot publish {place}: {error.strerror}. {_CURE}")
        reason = error.strerror or error
        return SwathError(f"{process}: cannot publish {self._shown(target)}: {reason}.")

    def _shown(self, place: str) -> str:
        return place.removeprefix(os.path.realpath(self._folder) + "/")


def _comes_with_a_folder(name: str, targets: Mapping[str, str]) -> bool:
    """Say whether the output lies in another one, whose copy brings it to its destination."""
    return any(
        folder in targets and targets[folder] + name[len(folder) :] == targets[name]
        for folder in folders_above(name)
    )


# Where `publish` sends each file. No value from a task's item may lead out of its folder.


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
