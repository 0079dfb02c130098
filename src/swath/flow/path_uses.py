"""Tells the paths that functions only write to from those that they may read.

A path is known by its name in the code: that of a variable, an attribute or a key. Each mention is
followed outwards through its expression, into variables, and into and out of the user's functions.
Whatever is not understood counts as reading, so a mistake costs a rerun and never a stale result.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from enum import Flag, auto
from types import CodeType

from swath.flow.expressions import Expression, Form, expressions_of
from swath.flow.usage import texts_in

_WRITES = {
    *("mkdir", "makedirs", "touch", "unlink", "rmtree", "imwrite", "imsave", "write_csv"),
    *("save", "savez", "savez_compressed", "savetxt", "savefig", "write_parquet"),
    *("to_csv", "to_parquet", "to_json", "to_pickle", "to_excel", "to_netcdf", "basicConfig"),
    *("FileHandler", "RotatingFileHandler", "TimedRotatingFileHandler", "WatchedFileHandler"),
}
_FILLS = {"write_text", "write_bytes"}
_COPIES = {"copy", "copy2", "copyfile", "copytree", "move"}
_LISTS = {"iterdir", "listdir", "scandir", "walk", "rglob"}
_HARMLESS = {"name", "stem", "suffix", "print", "debug", "info", "warning"}
_JOINS = {"/", "/=", "joinpath", "join", "Path", "with_name", "with_stem", "glob"}
_LEAVES = {"parent", "parents", "dirname", "with_name", "with_stem", "with_suffix"}
_DERIVES = {
    *_JOINS - {"glob"},
    *_LEAVES,
    "resolve",
    "absolute",
    "as_posix",
    "str",
    "fspath",
    "format",
}
_WRITING_MODE = re.compile(r"[bt]?[wax][bt]?")
_NAMED = (Form.LOCAL, Form.SHARED, Form.ATTRIBUTE)

_Holder = str | tuple[CodeType, str]  # a name that all code shares, or a function's variable


class Use(Flag):
    NONE = 0
    WRITE = auto()
    READ = auto()
    LIST = auto()
    WHOLE = auto()  # it is handed to code that may look at any part of it
    BESIDE = auto()  # it leads to other paths in its folder
    JOINED = auto()  # it becomes part of a path
    START = auto()  # it starts a name of which the code spells nothing


_UNKNOWN = Use.READ | Use.WHOLE
ACCESS = Use.WRITE | Use.READ | Use.LIST


class PathUses:
    """What some functions do with each name, and with each text that they have or build."""

    def __init__(self, codes: list[CodeType]) -> None:
        self._functions: dict[str, list[CodeType]] = defaultdict(list)
        for code in codes:
            self._functions[code.co_name].append(code)
        self._uses: dict[_Holder, Use] = defaultdict(lambda: Use.NONE)
        self._flows: list[tuple[_Holder, _Holder, Use]] = []  # with the use if the second has none
        self.texts: set[str] = set()  # one that is built has `*` for each part that varies
        for code in codes:
            self._take_in(code)
        self._spread()
        self._by_name: dict[str, Use] = {}
        for holder, use in self._uses.items():
            name = holder if isinstance(holder, str) else holder[1]
            self._by_name[name] = use | self._by_name.get(name, Use.NONE)

    def of(self, name: str, unmentioned: Use = Use.READ) -> Use:
        return self._by_name.get(name, unmentioned)

    def only_writes(self, name: str) -> bool:
        return self.of(name) & ACCESS is Use.WRITE

    def _take_in(self, code: CodeType) -> None:
        for each in expressions_of(code):
            holders: list[_Holder] = []
            if each.form in _NAMED:
                holders.append((code, each.word) if each.form is Form.LOCAL else each.word)
            elif not (each.user and each.user.form is Form.TEXT):
                self.texts.update(texts := list(texts_in([_spelling(each)])))
                holders += texts
            for holder in holders:
                self._uses[holder] |= self._follow(code, each, holder)

    def _spread(self) -> None:
        mentioned, before = set(self._uses), None
        for source, target, otherwise in self._flows:
            if target not in mentioned:
                self._uses[source] |= otherwise
        while before != self._uses:
            before = dict(self._uses)
            for source, target, _ in self._flows:
                self._uses[source] |= self._uses.get(target, Use.NONE)

    def _follow(self, code: CodeType, value: Expression, holder: _Holder) -> Use:
        """Return what is done with a value in its own statement, and note where else it goes."""
        use, is_same = Use.NONE, value.form is Form.LOCAL
        hidden = Use.NONE  # what has stopped being true of the value as a whole
        while user := value.user:
            word, at = user.word, user.parts.index(value)
            if user.form in (Form.SET_LOCAL, Form.SET_SHARED):
                target = (code, word) if user.form is Form.SET_LOCAL else word
                self._flows.append((holder, target, _UNKNOWN))
                return use
            if user.form is Form.RETURN:  # a task's own result is looked at by whoever takes it
                is_plain = is_same and code.co_name.isidentifier() and code.co_name[:2] != "__"
                self._flows.append((holder, code.co_name, Use.NONE if is_plain else _UNKNOWN))
                return use
            if user.form is Form.CALL:
                word = user.parts[0].word if user.parts[0].form in _NAMED else ""
                if at and (targets := list(self._parameters(user, at))):
                    self._flows += ((holder, each, _UNKNOWN) for each in targets)
                    return use
            elif user.form is Form.ATTRIBUTE and not word.startswith("_"):
                hidden = Use.WHOLE
            use |= Use.JOINED if word in _JOINS else Use.NONE
            use |= Use.BESIDE if word in _LEAVES else Use.NONE
            if user.form is Form.TEXT:
                use |= _in_text(user, at) & ~(Use.START if Use.JOINED in use else Use.NONE)
            elif user.form is not Form.OPERATION and word not in _DERIVES:
                is_helper = user.form is Form.CALL and not at and word in self._functions
                if not is_helper:
                    return (use | _access(user, word, at)) & ~hidden
            value, is_same = user, is_same and word == "str"
        return (use | _UNKNOWN) & ~hidden

    def _parameters(self, call: Expression, at: int) -> Iterator[_Holder]:
        """Yield the variables of the user's functions that an argument may go to."""
        called, place = call.parts[0], _place(call, at)
        for code in self._functions.get(called.word, ()) if called.form in _NAMED else ():
            names = code.co_varnames[: code.co_argcount]
            names = names[names[:1] in (("self",), ("cls",)) :]
            name = place if isinstance(place, str) else "".join(names[place : place + 1])
            yield name if name in code.co_cellvars else (code, name)


def _access(user: Expression, word: str, at: int) -> Use:
    """Return what an attribute or a call that is not the user's does with one of its parts."""
    is_method = user.form is Form.ATTRIBUTE
    if word == "open":
        call = user.user if is_method and user.user else user
        texts = [str(each.word) for each in call.parts[1:] if each.form is Form.CONSTANT]
        return Use.WRITE if any(map(_WRITING_MODE.fullmatch, texts)) else Use.READ
    if word in _FILLS:
        return Use.WRITE if is_method else Use.NONE
    if word in _WRITES or (word in _COPIES and at and _place(user, at) in (1, "dst")):
        return Use.WRITE
    if word == "glob" and not is_method:
        return Use.LIST
    return Use.LIST if word in _LISTS else Use.NONE if word in _HARMLESS else _UNKNOWN


def _place(call: Expression, at: int) -> int | str:
    """Return an argument's keyword, or else its number."""
    from_end = len(call.parts) - at
    return call.word[-from_end] if from_end <= len(call.word) else at - 1


def _in_text(text: Expression, at: int) -> Use:
    """Return what it means for a path or a name that more text follows it."""
    rest = "".join(str(_spelling(each) or "*") for each in text.parts[at + 1 :])
    if not rest.startswith(("*", ".", "_", "-")):
        return Use.NONE
    return Use.BESIDE if any(map(str.isalnum, rest)) else Use.BESIDE | Use.START


def _spelling(value: Expression) -> object:
    if value.form is Form.TEXT:
        parts = (_spelling(each) for each in value.parts)
        return re.sub(r"\*+", "*", "".join(e if isinstance(e, str) else "*" for e in parts))
    if value.form is Form.CONSTANT:
        return value.word
    is_shown = value.form is Form.CALL and value.parts[0].word == "str"
    return "*" if is_shown or (value.form is Form.OPERATION and len(value.parts) == 1) else None
