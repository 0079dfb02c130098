"""Reads command lines as Slurm's commands do, and refuses in their words."""

import getopt
import re
from collections.abc import Sequence

from swath.model.errors import SwathError

Options = dict[str, str]  # by long name


class Refusal(SwathError):
    """A look-alike command ends with this message and exit status."""

    def __init__(self, text: str, status: int = 1) -> None:
        super().__init__(text)
        self.status = status


class Grammar:
    """A grammar has a command's options, each written as in `t,time=`, `nice?` or `W,wait`."""

    def __init__(self, described: str, *, bad_status: int = 1) -> None:
        found = re.findall(r"(?:(\w),)?([\w-]+)([=?]?)", described)
        self.names = {name for _, name, _ in found}
        self.need_values = {name for _, name, value in found if value == "="}
        self._names = {f"-{letter}": name for letter, name, _ in found if letter}
        self._letters = "".join(letter + ":" * bool(value) for letter, _, value in found if letter)
        self._long = [name + "=" * bool(value) for _, name, value in found]
        self._need_no_value = {f"--{name}" for _, name, value in found if value == "?"}
        self._bad_status = bad_status

    def read(
        self, words: Sequence[str], *, mixed: bool = True
    ) -> tuple[list[tuple[str, str]], list[str]]:
        """Return the options in order, and the other words. Unless `mixed`, those come last."""
        padded = [word + "=" * (word in self._need_no_value) for word in words]
        parse = getopt.gnu_getopt if mixed else getopt.getopt
        try:
            pairs, rest = parse(padded, self._letters, self._long)
        except getopt.GetoptError as error:
            flag = "-" * min(len(error.opt), 2) + error.opt
            why = f"unrecognized option '{flag}'" if "not recognized" in error.msg else error.msg
            raise Refusal(f"{why}, under swath wrap", self._bad_status) from None
        rest = rest if mixed else list(words[len(words) - len(rest) :])
        return [(self._names.get(flag, flag[2:]), value) for flag, value in pairs], rest

    def lists(self, words: Sequence[str]) -> tuple[Options, list[str]]:
        """Read options whose repeats add up, as in -j 1 -j 2."""
        pairs, rest = self.read(words)
        options: Options = {}
        for name, value in pairs:
            options[name] = f"{options[name]},{value}" if options.get(name) else value
        return options, rest


def indices_in(text: str, most: int) -> list[int]:
    """Expand a list such as 1,3,10-20:2. Raise ValueError for any other text, or too many."""
    found: set[int] = set()
    for part in text.split(","):
        if not (match := re.fullmatch(r"(\d{1,9})(?:-(\d{1,9})(?::(\d{1,9}))?)?", part)):
            raise ValueError(part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1))
        if not span or len(found) + len(span) > most:
            raise ValueError(part)
        found.update(span)
    return sorted(found)
