"""Defines `File`, and the `Content` behind it. Workers import this, so it stays small."""

import io
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import IO, Any, Literal

from swath.buckets import url_in
from swath.formats.spec import Item


class Content(ABC):
    """Knows where the bytes of a `File` are, or how they can be made."""

    __slots__ = ("name",)
    name: str
    packed_bytes = 0  # about how much the file adds to the spec of a task that takes it

    @property
    def family(self) -> Hashable:
        """Is equal for files that lay in one folder, which stay side by side as inputs."""
        return id(self)

    @property
    def sameness(self) -> Hashable:
        """Is equal for two contents that are the same file."""
        return self

    def given_paths(self) -> Iterable[str]:
        """Return the user's files that `identity` depends on."""
        return ()

    @abstractmethod
    def identity(self, stamps: Mapping[str, bytes]) -> bytes:
        """Return what the file counts as in a key. `stamps` has that for each given path."""

    @abstractmethod
    def item(self) -> Item:
        """Return the file in the form in which a task gets it."""

    @abstractmethod
    def local_path(self) -> str: ...

    def open(self) -> IO[bytes]:
        return open(self.local_path(), "rb")


class Given(Content):
    """Stands for one of the user's own files."""

    __slots__ = ("path",)

    def __init__(self, path: str) -> None:
        self.path = path
        self.name = os.path.basename(path) or "root"

    @property
    def family(self) -> Hashable:
        return os.path.dirname(self.path)

    @property
    def sameness(self) -> Hashable:
        return self.path

    def given_paths(self) -> Iterable[str]:
        return (self.path,)

    def identity(self, stamps: Mapping[str, bytes]) -> bytes:
        return stamps[self.path]

    def item(self) -> Item:
        return Item(self.name, self.path)

    def local_path(self) -> str:
        return self.path


class Remote(Given):
    """Stands for one of the user's own objects in a bucket, or for all those below a prefix."""

    __slots__ = ()

    def local_path(self) -> str:
        from swath.buckets.copies import local_copy

        return local_copy(self.path, self.name)

    def open(self) -> IO[bytes]:
        from swath.buckets.transfer import open_url

        return open_url(self.path)


class File(os.PathLike[str]):
    """A `File` is a file or folder that a task takes or gives, wherever it is kept.

    It is path-like: `open(file)` and `Path(file)` work. A small output lives inside a log until a
    path is asked for, so prefer `read_text`, `read_bytes` and `open`, which need none.
    Treat it as read-only, since other tasks and later runs get the same file.
    """

    __slots__ = ("_content", "_shown")

    def __init__(self, path: str | os.PathLike[str]) -> None:
        """A relative path starts at the current folder. Text may be an s3:// or gs:// URL."""
        self._content: Content
        if isinstance(path, File):
            self._content = path._content
        elif url := url_in(os.fspath(path)):
            self._content = Remote(url)
        elif type(path) is not str and isinstance(path, str) and hasattr(path, "folder"):
            self._content = File(_cells_path(path))._content
        else:
            self._content = Given(os.path.abspath(os.path.expanduser(path)))
        self._shown: str | None = None

    @property
    def name(self) -> str:
        """The name has no folder: `reads.fastq.gz`."""
        return self._content.name

    @property
    def stem(self) -> str:
        """The stem is the name without its last ending: `reads.fastq`."""
        return os.path.splitext(self.name)[0]

    @property
    def suffix(self) -> str:
        """The suffix is the last ending: `.gz`."""
        return os.path.splitext(self.name)[1]

    def open(self, mode: Literal["r", "rt", "rb"] = "r", encoding: str = "utf-8") -> IO[Any]:
        """Open the file for reading."""
        if mode not in ("r", "rt", "rb"):
            raise ValueError(f"a File can only be read, so its mode cannot be {mode!r}")
        binary = self._content.open()
        return binary if mode == "rb" else io.TextIOWrapper(binary, encoding)

    def read_bytes(self) -> bytes:
        """Return the whole file."""
        with self._content.open() as file:
            return file.read()

    def read_text(self, encoding: str = "utf-8") -> str:
        """Return the whole file as text."""
        with self.open("r", encoding) as file:
            return str(file.read())

    def stat(self) -> os.stat_result:
        """Return what `os.stat` gives for the file."""
        return os.stat(self)

    def __fspath__(self) -> str:
        return self._content.local_path()

    def __str__(self) -> str:
        return self._shown or self._place()

    def __repr__(self) -> str:
        content = self._content
        return f"File({content.path if isinstance(content, Given) else content.name!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, File) and self._content.sameness == other._content.sameness

    def __hash__(self) -> int:
        return hash(self._content.sameness)

    def __lt__(self, other: "File") -> bool:
        return self.name < other.name

    def __reduce__(self) -> tuple[Any, ...]:
        return File, (self._place(),)

    def __deepcopy__(self, _memo: object) -> "File":
        return self

    def _place(self) -> str:
        content = self._content
        return content.path if isinstance(content, Given) else content.local_path()


Names = Mapping[File, str]  # of a task's inputs, in its folder


def _cells_path(cell: Any) -> str:
    """Return the file that a cell means: the one beside its sheet, or in the current folder."""
    text = os.path.expanduser(str(cell))
    beside = os.path.join(cell.folder, text)
    if cell.is_root:
        return beside
    if not os.path.exists(text):
        return beside if url_in(beside) or os.path.exists(beside) else text
    if os.path.exists(beside) and not os.path.samefile(text, beside):
        from swath.flow.mistakes import Mistake

        raise Mistake(
            f"the cell {text!r} could mean {beside} or {os.path.abspath(text)}. For the one beside "
            "the sheet, pass the cell as it is to a parameter that is annotated File."
        )
    return text


def file_of(content: Content, shown: str | None = None) -> File:
    """Make a `File`. `str` gives `shown`, so that a script can embed its name in the folder."""
    file = File.__new__(File)
    file._content, file._shown = content, shown
    return file


def content_of(file: File) -> Content:
    return file._content


def map_files(value: Any, change: Callable[[File], object]) -> Any:
    """Return the value with each `File` changed, also inside lists, tuples and dicts."""
    if type(value) in (list, tuple):
        return type(value)(map_files(each, change) for each in value)
    if type(value) is dict:
        return {name: map_files(each, change) for name, each in value.items()}
    return change(value) if isinstance(value, File) else value
