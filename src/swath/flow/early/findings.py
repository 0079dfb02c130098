"""Gathers the mistakes in many items, so that the user hears of them all at once."""

import os
from collections import Counter, defaultdict
from contextlib import suppress
from typing import NamedTuple

from swath.buckets import is_url
from swath.flow.early.folders import top_folder
from swath.flow.graph.step import Step
from swath.flow.mistakes import Mistake
from swath.formats.walking import is_within
from swath.model.errors import SwathError
from swath.model.units import plural

_MOST_LISTED = 1000
_PATHS_AT_A_TIME = 4000
_THREADS = 8  # hide a network filesystem's delay
_PER_THREAD = 16
_FILE_CURE = "Check the path; if it is not an input, pass it as a str."


class Place(NamedTuple):
    """Says which item has a mistake, and which step would meet it."""

    step: Step
    number: int | None  # of the item in its channel, from 0
    sheet: str = ""
    first_cell: str = ""

    def __str__(self) -> str:
        if self.number is None:
            return ""
        if self.sheet:
            return f"{self.sheet}, row {self.number + 1} ({self.first_cell}): "
        return f"item {self.number}: "


class Findings:
    """Keeps the first mistakes and counts the others. It looks for files a batch at a time."""

    def __init__(self) -> None:
        self._listed: defaultdict[Step, list[tuple[Place, str]]] = defaultdict(list)
        self._counts: Counter[Step] = Counter()
        self._paths: list[tuple[Place, str]] = []
        self._lacks_files = False

    def add(self, place: Place, words: str) -> None:
        self._counts[place.step] += 1
        if self._counts[place.step] <= _MOST_LISTED:
            self._listed[place.step].append((place, words))

    def expect_file(self, place: Place, path: str) -> None:
        self._paths.append((place, path))
        if len(self._paths) >= _PATHS_AT_A_TIME:
            self._look_for_files()

    def raise_any(self) -> None:
        self._look_for_files()
        lines = []
        for step, found in self._listed.items():
            if (count := self._counts[step]) == 1:
                place, words = found[0]
                index = f"[{place.number}]" if step.numbered and place.number is not None else ""
                lines.append(f"{step.where}{index}: {place if place.sheet else ''}{words}")
                continue
            lines.append(f"{step.where}: its items have {plural(count, 'mistake')}.")
            found.sort(key=lambda each: (each[0].sheet, each[0].number or 0))
            lines += (f"  {place}{words}" for place, words in found)
            lines += [f"  And {count - len(found):,} more."] * (count > len(found))
        if lines:
            end = [_FILE_CURE] * self._lacks_files + ["Nothing was submitted."]
            raise SwathError("\n".join([*lines, " ".join(end)]))

    def _look_for_files(self) -> None:
        wanted, self._paths = self._paths, []
        if not wanted:
            return
        # This look serves for the keys too, unless an earlier task could yet change the file.
        stamps = wanted[0][0].step.run.stamps
        stamps.take_many(path for place, path in wanted if not place.step.upstream)
        missing = _missing(list({path: None for _, path in wanted if path not in stamps}))
        for place, path in wanted if missing else ():
            if path in missing and not _may_be_published(path, place.step):
                self.add(place, self._describe(place.step, path, missing[path]))

    def _describe(self, step: Step, path: str, reason: str) -> str:
        if ":/" in path and not is_url(path):
            try:
                step.run.stamps[path]
            except Mistake as web_address:
                return str(web_address)
        self._lacks_files = True
        return f"cannot use the input {path}: {reason}."


def _may_be_published(path: str, step: Step) -> bool:
    return any(is_within(path, top) for each in step.upstream if (top := top_folder(each)))


def _missing(paths: list[str]) -> dict[str, str]:
    """Return those that are not there, each with the reason."""
    missing = {}

    def look(share: list[str]) -> None:
        for path in share:
            try:
                if is_url(path):
                    from swath.buckets.transfer import state

                    state(path)
                else:
                    os.stat(path)
            except (OSError, ValueError) as error:
                missing[path] = getattr(error, "strerror", None) or str(error)

    if (threads := min(_THREADS, len(paths) // _PER_THREAD)) > 1:
        from concurrent.futures import ThreadPoolExecutor

        # At a process limit there are no threads.
        with suppress(RuntimeError), ThreadPoolExecutor(threads, "swath-inputs") as pool:
            list(pool.map(look, (paths[n::threads] for n in range(threads))))
            return missing
    look(paths)
    return missing
