"""A channel, as users write it, describes a stream. Each run makes its own nodes from that."""

import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import GeneratorType
from typing import Any, Generic, TypeVar

from swath.buckets import url_in
from swath.flow.files import File
from swath.flow.graph import gathers, operators
from swath.flow.graph.node import Node
from swath.flow.items import Cell, Row, Sheet
from swath.flow.keys.stamps import web_address_refusal
from swath.flow.mistakes import brief, callers_line
from swath.flow.workflow_run import WorkflowRun
from swath.formats import globs
from swath.formats.walking import Walk
from swath.model.errors import SwathError
from swath.model.feed import Feed, ThreadFeed
from swath.tables.columns import fold

T = TypeVar("T", covariant=True)
U = TypeVar("U")

_serials = itertools.count()
_recorded: ContextVar[list["Recipe"] | None] = ContextVar("recorded", default=None)


class BaseProcess:
    """Lets an operator recognise a `Process`, whose module imports this one."""

    @property
    def name(self) -> str:
        raise NotImplementedError


class Recipe:
    """Holds what a run needs to make one node, and the user's line that asked for it."""

    def __init__(
        self, name: str, kind: type[Node], inputs: Sequence["Recipe"], *details: Any
    ) -> None:
        self.serial = next(_serials)  # greater than that of anything upstream
        self.name = name
        self.where = f"{callers_line()}: {name}"
        self.kind = kind
        self.inputs = inputs
        self.details = details
        if (recorded := _recorded.get()) is not None:
            recorded.append(self)


@contextmanager
def recording() -> Iterator[list[Recipe]]:
    """Gather every recipe that is made inside the block, whether it leads anywhere or not."""
    recorded: list[Recipe] = []
    token = _recorded.set(recorded)
    try:
        yield recorded
    finally:
        _recorded.reset(token)


class Channel(Generic[T]):
    """A channel is a lazy stream of items, which may feed several consumers.

    Nothing happens until it is run. Items flow on as their tasks finish. Whatever gathers them
    gives source order.
    """

    def __init__(self, items: Iterable[T]) -> None:
        """Give each of `items`. A generator is read as the run goes, on its own thread."""
        if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
            raise _mistake("Channel", f"{brief(items)} is not a list. For one item, write [item].")
        if isinstance(items, set | frozenset):
            raise _mistake("Channel", "a set has no order to rely on. Write sorted(items).")
        is_used = False

        def open_feed(run: WorkflowRun, where: str) -> Feed[T]:
            nonlocal is_used
            if is_used and isinstance(items, Iterator):
                raise SwathError(f"{where}: an earlier run used up its iterator. Give it a list.")
            is_used = True
            return ThreadFeed(items) if isinstance(items, GeneratorType) else Feed(items)

        self._recipe = Recipe("Channel", operators.ItemSource, (), open_feed)

    @staticmethod
    def from_glob(pattern: str | os.PathLike[str]) -> "Channel[File]":
        """Give the files that match, sorted. `**` and `{a,b}` work, and no match is an error."""
        try:
            paths, notes = _matching(os.path.expanduser(pattern))
        except (OSError, ValueError) as error:
            raise _mistake("from_glob", f"{error}.") from None
        files = list(map(File, paths))

        def open_feed(run: WorkflowRun, where: str) -> Feed[File]:
            for path in paths:  # even those that no task will take
                run.guard.protect(path)
            for note in notes:
                run.say(f"{where}: {note}")
            return Feed(files)

        return channel_of(Recipe("Channel", operators.ItemSource, (), open_feed))

    @staticmethod
    def from_table(
        path: str | os.PathLike[str], *, root: str | os.PathLike[str] | None = None
    ) -> "Channel[dict[str, Any]]":
        """Give a dict of text for each row of a table with a header.

        A column `Sample ID` is the field `sample_id`. A cell that fills a `File` parameter is a
        path that starts at `root`, which by default is the table's own folder.
        """
        from swath.tables.reading import read_table

        url = url_in(os.fspath(path))
        try:
            table = read_table(os.fspath(File(url)) if url else os.path.expanduser(path))
        except OSError as error:
            raise _mistake("from_table", f"cannot read {url}: {error.strerror}.") from None
        except SwathError as error:
            raise _mistake("from_table", str(error)) from None
        sheet = url or os.path.abspath(os.path.expanduser(path))
        folder = os.path.dirname(sheet) if root is None else _root(root)
        cell = type("Cell", (Cell,), {"__slots__": (), "folder": folder, "is_root": bool(root)})
        names = [fold(column) for column in table.columns]

        def open_feed(run: WorkflowRun, where: str) -> Feed[Row]:
            if root is None:
                run.stamps.add_sheet(sheet)
            else:
                run.guard.protect(sheet)
            return Feed(Sheet(os.fspath(path), names, table.rows, cell))

        return channel_of(Recipe("Channel", operators.ItemSource, (), open_feed, names))

    def map(self, function: Callable[[T], U]) -> "Channel[U]":
        """Give `function(item)` for each item. It runs in the driver, so keep it quick."""
        return self._then("map", operators.Map, _function("map", function))

    def filter(self, keep: Callable[[T], object]) -> "Channel[T]":
        """Give the items for which `keep(item)` is true."""
        return self._then("filter", operators.Filter, _function("filter", keep))

    def flatten(self, field: str | None = None) -> "Channel[Any]":
        """Give each member of a list, or a copy of a dict for each member of its `field`."""
        return self._then("flatten", operators.Flatten, field and _fields("flatten", [field])[0])

    def mix(self, *others: "Channel[Any]") -> "Channel[Any]":
        """Give the items of all the channels. In source order, this channel's come first."""
        return channel_of(Recipe("mix", operators.Mix, _recipes("mix", [self, *others])))

    def view(self, describe: Callable[[T], object] = str) -> "Channel[T]":
        """Print each item to standard output as it passes."""
        return self._then("view", operators.View, _function("view", describe))

    def batch(self, n: int) -> "Channel[list[T]]":
        """Give lists of `n` items in source order. The last may be shorter."""
        return self._then("batch", gathers.Batch, _count("batch", n))

    def collect(self) -> "Channel[list[T]]":
        """Give one list of all the items, in source order."""
        return self._then("collect", gathers.Collect)

    def concat_files(self, name: str, *, header: int = 0) -> "Channel[File]":
        """Give one file called `name`, of all the files (or pieces of text) in source order.

        If each starts with `header` lines, only those of the first are kept.
        """
        if not isinstance(name, str) or not name.strip(".") or re.search("[/\0]", name):
            raise _mistake("concat_files", f"{name!r} is not a file's name without a folder.")
        lines = _count("concat_files", 1 if header is True else header) if header else 0
        return self._then("concat_files", gathers.ConcatFiles, name, lines)

    def split_lines(self, n: int) -> "Channel[Any]":
        """Cut each file into files of `n` lines. A dict with one file is copied for each part.

        The parts of a gzip file are plain text: `a.fq.gz` gives `a.1.fq`, `a.2.fq` and so on.
        """
        return self._then("split_lines", operators.SplitLines, _count("split_lines", n))

    def group_by(self, *fields: str, size: int | str | None = None) -> "Channel[dict[str, Any]]":
        """Give one dict for the items that agree in `fields`. Their other fields become lists.

        With `size`, a number or a field, a group leaves as soon as it is whole.
        """
        if not (size is None or isinstance(size, str)):
            _count("group_by", size)
        return self._then("group_by", gathers.GroupBy, _fields("group_by", fields), size)

    def join(
        self, other: "Channel[Any]", *fields: str, outer: bool = False, many: bool = False
    ) -> "Channel[dict[str, Any]]":
        """Merge each dict with the one in `other` that agrees in `fields`.

        An item with no partner is an error. With `outer` it passes, its partner's fields `None`.
        With `many`, an item of either channel may have several partners, and gives a dict for each.
        """
        inputs = _recipes("join", [self, other])
        kind = gathers.JoinMany if many else gathers.Join
        return channel_of(Recipe("join", kind, inputs, _fields("join", fields), outer))

    def product(self, other: "Channel[Any]") -> "Channel[Any]":
        """Give each item with each of `other`: merged if both are dicts, or else as a pair."""
        return channel_of(Recipe("product", gathers.Product, _recipes("product", [self, other])))

    def __or__(self, process: "Callable[[Channel[T]], Channel[Any]]") -> "Channel[Any]":
        """`channel | process` is `process(channel)`. A function of a channel works too."""
        result = process(self) if callable(process) else None
        if not isinstance(result, Channel):
            raise _mistake(
                "|",
                f"{brief(process)} is not a process. To give a process keyword arguments, "
                "write process(channel, name=value).",
            )
        return result

    def __repr__(self) -> str:
        return f"<swath.Channel from {self._recipe.where}>"

    def _then(self, name: str, kind: type[Node], *details: Any) -> "Channel[Any]":
        return channel_of(Recipe(name, kind, [self._recipe], *details))


def channel_of(recipe: Recipe) -> Channel[Any]:
    channel: Channel[Any] = Channel.__new__(Channel)
    channel._recipe = recipe
    return channel


def recipe_of(channel: Channel[Any]) -> Recipe:
    return channel._recipe


def _matching(pattern: str) -> tuple[list[str], list[str]]:
    """Return the absolute paths or URLs, and what the user should hear of the search."""
    if url := url_in(pattern):
        from swath.flow.results.buckets import matching

        return matching(url, globs.alternatives(url)), []
    if re.match(r"\w+://", pattern):
        raise ValueError(web_address_refusal(pattern).rstrip("."))
    walk = Walk()
    paths = {path for each in globs.alternatives(pattern) for path in globs.find(each, "", walk)}
    if not paths:
        start = "" if os.path.isabs(pattern) else f" in {os.getcwd()}"
        raise OSError(f"no file{start} matches {pattern!r}")
    notes = [
        f"** does not follow the link {os.path.normpath(link)}, which leads to a folder above it."
        for link in walk.leading_up[:1]
    ]
    return list(dict.fromkeys(map(os.path.abspath, sorted(paths)))), notes


def _root(root: object) -> str:
    text = os.fspath(root) if isinstance(root, os.PathLike) else root
    if isinstance(text, str) and (url := url_in(text)):
        return url
    if not isinstance(text, str) or not os.path.isdir(os.path.expanduser(text)):
        raise _mistake("from_table", f"root must be a folder, and {text!r} is none.")
    return os.path.abspath(os.path.expanduser(text))


def _mistake(name: str, words: str) -> SwathError:
    return SwathError(f"{callers_line()}: {name}: {words}")


def _function(name: str, function: Any) -> Any:
    if isinstance(function, BaseProcess):
        raise _mistake(name, f"{function.name} is a process. Write channel | {function.name}.")
    if not callable(function):
        raise _mistake(name, f"{brief(function)} is not a function.")
    return function


def _count(name: str, value: Any) -> int:
    if type(value) is not int or value < 1:
        raise _mistake(name, f"{brief(value)} is not a whole number above 0.")
    return value


def _fields(name: str, fields: Sequence[Any]) -> tuple[str, ...]:
    if not fields or not all(isinstance(each, str) for each in fields):
        raise _mistake(name, 'it takes the names of fields, such as "sample".')
    return tuple(fields)


def _recipes(name: str, channels: Sequence[Any]) -> list[Recipe]:
    for each in channels:
        if not isinstance(each, Channel):
            raise _mistake(name, f"{brief(each)} is not a channel. Wrap a list in swath.Channel.")
    return [each._recipe for each in channels]
