"""This module prints one task's output in whole lines, each after the task's tag."""

from collections.abc import Iterable, Iterator

from swath.formats.log import Stream

_LONGEST_HELD = 1024 * 1024  # more of one line is printed before its end has come


class Lines:
    """This holds back a task's unfinished lines, so that no other output lands within one."""

    def __init__(self, tag: bytes) -> None:
        self._tag = tag
        self._held: dict[Stream, bytes] = {}
        self._begun: set[Stream] = set()  # their present line has had its tag

    def of(self, stream: Stream, pieces: Iterable[bytes], *, are_last: bool) -> Iterator[bytes]:
        """Take more pieces of a stream, and yield what can be printed now."""
        for data in pieces:
            lines = (self._held.pop(stream, b"") + data).splitlines(keepends=True)
            if lines and not lines[-1].endswith(b"\n") and len(lines[-1]) < _LONGEST_HELD:
                self._held[stream] = lines.pop()
            if lines:
                yield self._tagged(stream, lines)
        if are_last:
            if rest := self._held.pop(stream, b""):
                yield self._tagged(stream, [rest])
            self._begun.discard(stream)

    def _tagged(self, stream: Stream, lines: list[bytes]) -> bytes:
        first = b"" if stream in self._begun else self._tag
        self._begun.discard(stream)
        if not lines[-1].endswith((b"\n", b"\r")):
            self._begun.add(stream)
        return first + self._tag.join(lines)
