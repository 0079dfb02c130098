"""A stamp is the state of one of the user's inputs. Each is taken once a run, a few at a time."""

import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from swath.buckets import is_url
from swath.flow.files import Content
from swath.flow.mistakes import Mistake
from swath.formats.ownership import Guard
from swath.formats.walking import is_within
from swath.model.project import Project
from swath.model.tasks import make_key

_AT_A_TIME = 8  # hides a network filesystem's delay, and is no burden to its server
_PER_THREAD = 16
_WEB_ADDRESS = re.compile(r"(?:^|/)(https?|s?ftps?|az|abfss?|hdfs|file|ssh):/+(.*)", re.I | re.S)

LeftOut = Callable[[str], bool]  # says of a file whether it does not count


def web_address_refusal(address: str) -> str:
    return (
        f"{address} is a web address, and only paths and s3:// or gs:// URLs can be inputs. "
        "Pass it as a str to a process that downloads it."
    )


class Stamps(dict[str, bytes]):
    """Has what each input counts as, by absolute path or URL, and has `guard` protect it."""

    def __init__(
        self, store_folder: str, guard: Guard, say: Callable[[str], None], project: Project
    ) -> None:
        self.in_key = project.input_in_key
        self._store_folder = store_folder
        self._guard = guard
        self._say = say
        self._sheet_folders: set[str] = set()

    def __missing__(self, path: str) -> bytes:
        try:
            stamp = self[path] = self._look(path)
        except (OSError, ValueError) as error:
            if address := _WEB_ADDRESS.search(path):
                raise Mistake(web_address_refusal(f"{address[1]}://{address[2]}")) from None
            raise Mistake(
                f"cannot use the input {path}: {getattr(error, 'strerror', error)}. "
                "Check the path; if it is not an input, pass it as a str."
            ) from None
        return stamp

    def state_of(self, path: str, is_left_out: LeftOut | None = None) -> bytes | None:
        """Look now at a path that is no input. Return None if nothing is there that counts."""
        try:
            state = self._state(path, lambda _: None, is_left_out)
        except (OSError, ValueError):
            return None
        self._guard.protect_named(path)
        return None if state == make_key() or (is_left_out and is_left_out(path)) else state

    def still_holds(self, path: str) -> bool:
        """Say whether an input is as it was when its stamp was taken."""
        with suppress(OSError):
            return self[path] == self.in_key(path) + b"\0" + self._state(path, lambda _: None)
        return False

    def content_of(
        self,
        path: str,
        of_file: Callable[[str, os.stat_result], bytes],
        is_left_out: LeftOut | None,
    ) -> bytes:
        """Return a digest of an input in which its place and its times have no part."""
        if not stat.S_ISDIR((status := os.stat(path)).st_mode):
            return of_file(path, status)
        parts, real = list[bytes](), os.path.realpath(path)
        for member, found in self._members(path, lambda _: None, is_left_out):
            parts.append(os.fsencode(member[len(path) :]))
            parts.append(
                os.fsencode(found.removeprefix(real))
                if isinstance(found, str)
                else of_file(member, found)
            )
        return make_key(*parts)

    def add_sheet(self, path: str) -> None:
        """Note a sheet whose cells may be made into paths."""
        self._guard.protect(path)
        if not is_url(path) and os.path.dirname(path) != os.getcwd():
            self._sheet_folders.add(os.path.dirname(path))

    def look_ahead(self, contents: Iterable[Content]) -> None:
        self.take_many(path for each in contents for path in each.given_paths())

    def take_many(self, wanted: Iterable[str]) -> None:
        """Take many stamps at once. A failure is reported later, by the task that it hits."""
        paths = list({path: None for path in wanted if path not in self})
        threads = min(_AT_A_TIME, len(paths) // _PER_THREAD)
        if threads > 1:
            from concurrent.futures import ThreadPoolExecutor

            # At a process limit there are no threads, and each task looks for itself.
            with ThreadPoolExecutor(threads, "swath-inputs") as pool, suppress(RuntimeError):
                for n in range(threads):
                    pool.submit(self._look_at_all, paths[n::threads])

    def _look_at_all(self, paths: list[str]) -> None:
        for path in paths:
            self[path] = self._look(path)

    def _look(self, path: str) -> bytes:
        self._guard.protect(path)
        stamp = self._state(path, self._guard.protect)
        if self._sheet_folders and not is_url(path):
            self._warn_of_a_namesake(path)
        return self.in_key(path) + b"\0" + stamp

    def _state(
        self,
        path: str,
        on_link: Callable[[str], None],
        is_left_out: LeftOut | None = None,
    ) -> bytes:
        if is_url(path):
            from swath.buckets.transfer import state

            return state(path)
        status = os.stat(path)
        if not stat.S_ISDIR(status.st_mode):
            return _size_and_time(status)
        parts: list[bytes] = []
        for member, found in self._members(path, on_link, is_left_out):
            if isinstance(found, str):
                parts += self.in_key(member), self.in_key(found)
            else:
                parts += self.in_key(member), _size_and_time(found)
        return make_key(*parts)

    def _members(
        self, path: str, on_link: Callable[[str], None], is_left_out: LeftOut | None
    ) -> Iterator[tuple[str, os.stat_result | str]]:
        """Yield a folder's files, its empty folders, and where links to seen folders lead."""
        store = os.path.realpath(self._store_folder)
        seen = {store}  # also ends links that lead in a circle
        for top, folders, names in os.walk(path, followlinks=True):
            if (real := os.path.realpath(top)) != top:
                on_link(top)
            if real in seen:
                if real != store:  # the store is no input, so it leaves no mark in a key
                    yield top, real
                folders.clear()
                continue
            seen.add(real)
            folders[:] = sorted(name for name in folders if name != "__pycache__")
            if not (folders or names or top == path or is_within(store, real)):
                yield top, "empty"
            for member in (os.path.join(top, name) for name in sorted(names)):
                if is_left_out and is_left_out(member):
                    continue
                with suppress(OSError):  # a dangling link
                    if stat.S_ISLNK((status := os.lstat(member)).st_mode):
                        on_link(member)
                        status = os.stat(member)
                    yield member, status

    def _warn_of_a_namesake(self, path: str) -> None:
        """Warn if a file of this name is beside a sheet, where a `Path` of a cell misses it."""
        name = os.path.relpath(path)
        for folder in list(self._sheet_folders):
            if name.startswith("..") or is_within(path, folder):
                continue
            with suppress(OSError):
                if not os.path.samefile(os.path.join(folder, name), path):
                    self._sheet_folders.discard(folder)
                    self._say(
                        f"the input {name} is read from the current folder, but there is another "
                        f"beside the sheet in {folder}. For that one, pass the cell as it is to a "
                        "parameter that is annotated File."
                    )


def _size_and_time(status: os.stat_result) -> bytes:
    return b"%d %d" % (status.st_size, status.st_mtime_ns)
