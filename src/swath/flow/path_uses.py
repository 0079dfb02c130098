"""Tells the paths that functions only write to from those that they may read.

A path is known by its name in the code: that of a variable, an attribute or a key. Each mention is
followed outwards through its expression, by the instructions' places in the source. Whatever is
not understood counts as reading, so a mistake costs a rerun and never a stale result.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dis import Instruction
from enum import Flag, auto
from types import CodeType

from swath.flow.usage import ATTRIBUTES, steps_of

_WRITES = {
    *("write_text", "write_bytes", "mkdir", "makedirs", "touch", "unlink", "rmtree", "imwrite"),
    *("save", "savez", "savez_compressed", "savetxt", "savefig", "imsave", "write_csv"),
    *("write_parquet", "to_csv", "to_parquet", "to_json", "to_pickle", "to_excel", "to_netcdf"),
}
_COPIES = {"copy", "copy2", "copyfile", "copytree", "move"}
_LISTS = {"iterdir", "listdir", "scandir", "walk", "rglob"}
_HARMLESS = {"name", "stem", "suffix", "print"}
_DERIVES = {
    *("parent", "parents", "joinpath", "with_name", "with_stem", "with_suffix", "resolve"),
    *("absolute", "as_posix", "str", "Path", "fspath", "join"),
}
_COMBINES = ("BINARY_", "FORMAT_", "BUILD_STRING")
_WRITING_MODE = re.compile(r"[bt]?[wax][bt]?")


class Use(Flag):
    NONE = 0
    WRITE = auto()
    READ = auto()
    LIST = auto()


def path_uses(codes: Iterable[CodeType]) -> dict[str, Use]:
    """Return what is done with each name and each piece of text."""
    uses: dict[str, Use] = {}
    for code in codes:
        steps = steps_of(code)
        own: dict[str, Use] = defaultdict(lambda: Use.NONE)
        for n in reversed(range(len(steps))):  # so that a variable's uses are known at its source
            if "LOAD_" in (kind := steps[n].opname) and kind != "LOAD_CLOSURE":
                use = Use.READ if kind.count("FAST") > 1 else _use(steps, n)  # two in one step
                names = steps[n].argval
                for name in names if isinstance(names, tuple) else [names]:
                    if isinstance(name, str):
                        own[name] |= (own[use] or Use.READ) if isinstance(use, str) else use
        uses |= {name: use | uses.get(name, Use.NONE) for name, use in own.items()}
    return uses


def _use(steps: list[Instruction], at: int) -> Use | str:
    """Return what becomes of the value of one step, or the variable that it is put in."""
    last, is_same = at, steps[at].opname == "LOAD_FAST"
    for n in range(at + 1, len(steps)):
        step = steps[n]
        if n == last + 1 and step.opname in ("STORE_FAST", "STORE_DEREF"):
            return str(step.argval)
        if n == last + 1 and step.opname == "RETURN_VALUE" and is_same:
            return Use.NONE
        if not _within(steps[at], step) or step.opname == "LOAD_CONST":  # the names of keywords
            continue
        if step.opname in ATTRIBUTES:
            word = step.argval
        elif step.opname in ("CALL", "CALL_KW"):
            word = _called(steps, n)
        elif step.opname.startswith(_COMBINES):
            word = "join"
        else:
            break
        if word == "open" and step.opname in ATTRIBUTES:
            continue  # its call has the mode
        if word == "open":
            texts = (str(each.argval) for each in steps[last + 1 : n] if "CONST" in each.opname)
            return Use.WRITE if any(map(_WRITING_MODE.fullmatch, texts)) else Use.READ
        if word in _WRITES or (word in _COPIES and n == last + 1 and step.opname == "CALL"):
            return Use.WRITE
        if word not in _DERIVES:
            return Use.LIST if word in _LISTS else Use.NONE if word in _HARMLESS else Use.READ
        last, is_same = n, is_same and word == "str"
    return Use.READ


def _called(steps: list[Instruction], call: int) -> str:
    """Return the name of what a step calls, unless that may be a function of the user's."""
    start = _span(steps[call])[0]
    for step in reversed(steps[:call]):
        if _span(step)[0] == start and _within(step, steps[call]) and step.opname != "LOAD_CONST":
            is_known = step.opname in ATTRIBUTES or step.argval in ("open", "str", "print", "Path")
            return str(step.argval) if is_known else ""
    return ""


def _within(inner: Instruction, outer: Instruction) -> bool:
    (start, end), (outer_start, outer_end) = _span(inner), _span(outer)
    return outer_start <= start and end <= outer_end


def _span(step: Instruction) -> tuple[tuple[int, int], tuple[int, int]]:
    line, last_line, column, last_column = (each or 0 for each in step.positions or [0] * 4)
    return (line, column), (last_line, last_column)
