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
from typing import NamedTuple

from swath.flow.keys.clues import texts_in
from swath.flow.keys.expressions import Expression, Form, expressions_of

_WRITES = {
    *("mkdir", "makedirs", "touch", "unlink", "rmtree", "imwrite", "imsave", "write_csv"),
    *("save", "savez", "savez_compressed", "savetxt", "savefig", "write_parquet"),
    *("to_csv", "to_parquet", "to_json", "to_pickle", "to_excel", "to_netcdf", "basicConfig"),
    *("FileHandler", "RotatingFileHandler", "TimedRotatingFileHandler", "WatchedFileHandler"),
}
_MAKE_FOLDERS = {"mkdir", "makedirs", "rmtree", "copy", "copy2", "copytree", "move"}
_FILLS = {"write_text", "write_bytes"}
_COPIES = {"copy", "copy2", "copyfile", "copytree", "move", "dump"}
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

_OPENS = re.compile(r"(?:\w+_)?(?:read|load)\w*")

# A name that all code shares, a function's variable, or one mention of either.
_Holder = str | tuple[CodeType, str] | Expression


class Use(Flag):
    """Tells what code does with a path."""

    NONE = 0
    WRITE = auto()
    READ = auto()
    LIST = auto()
    WHOLE = auto()  # it is handed to code that may look at any part of it
    FILLED = auto()  # it is written as a file
    OPENED = auto()  # it is plainly read
    BESIDE = auto()  # it leads to other paths in its folder
    JOINED = auto()  # it becomes part of a path
    START = auto()  # it starts a name of which the code spells nothing


_UNKNOWN = Use.READ | Use.WHOLE
ACCESS = Use.WRITE | Use.READ | Use.LIST


class Field(NamedTuple):
    """Stands for one of the task's arguments, as an f-string shows it."""

    name: str
    spec: str


TailPiece = str | Field


class PathUses:
    """Works out what some functions do with each name, and each text that they have or build."""

    def __init__(self, codes: list[CodeType]) -> None:
        self._functions: dict[str, list[CodeType]] = defaultdict(list)
        for code in codes:
            self._functions[code.co_name].append(code)
        self._uses: dict[_Holder, Use] = defaultdict(lambda: Use.NONE)
        self._flows: list[tuple[_Holder, _Holder, Use]] = []  # with the use if the second has none
        self.texts: set[str] = set()  # one that is built has `*` for each part that varies
        self._mentions: dict[str, list[tuple[CodeType, Expression]]] = defaultdict(list)
        self._values: dict[_Holder, list[Expression]] = defaultdict(list)  # given to variables
        for code in codes:
            self._take_in(code)
        self._spread()
        self._by_name: dict[str, Use] = {}
        for holder, use in self._uses.items():
            if not isinstance(holder, Expression):
                name = holder if isinstance(holder, str) else holder[1]
                self._by_name[name] = use | self._by_name.get(name, Use.NONE)

    def of(self, name: str, unmentioned: Use = Use.READ) -> Use:
        return self._by_name.get(name, unmentioned)

    def only_writes(self, name: str) -> bool:
        return self.of(name) & ACCESS is Use.WRITE

    def tails(self, name: str, task: CodeType | None) -> list[list[TailPiece]] | None:
        """Return what is joined to a path wherever it is read, or None if that is not plain.

        The files that the task itself writes are left out.
        """
        read, written = [], []
        for code, each in self._mentions.get(name, ()):
            use = self._uses[each]
            tail, is_whole = self._tail(code, each, task)
            if tail and is_whole and Use.FILLED in use and not use & Use.BESIDE:
                written.append(tail)
            elif use & (Use.READ | Use.LIST):
                if not tail or use & (Use.BESIDE | Use.WRITE):
                    return None
                read.append((tail, is_whole))
        tails = [tail for tail, is_whole in read if not (is_whole and tail in written)]
        return tails if read or written else None

    def _tail(
        self, code: CodeType, value: Expression, task: CodeType | None
    ) -> tuple[list[TailPiece], bool]:
        """Return the steps below a path that the task's arguments tell, and whether that is all."""
        tail: list[TailPiece] = []
        while (user := value.user) and user.form is Form.OPERATION and user.word in ("", "[]"):
            value = user  # an entry
        while user := value.user:
            word = user.parts[0].word if user.form is Form.CALL else user.word
            if (word, user.parts[0]) == ("/", value):
                steps = user.parts[1:]
            elif word in ("join", "Path", "str") and user.parts[1:2] == [value]:
                steps = user.parts[2:]
            elif user.form is Form.SET_LOCAL:
                is_plain = len(self._values[code, word]) == 1
                return tail, is_plain and Use.JOINED not in self._uses[code, word]
            else:
                is_last = word not in _DERIVES and word not in self._functions
                return tail, is_last and user.form in (Form.CALL, Form.ATTRIBUTE)
            for step in steps:
                if None in (parts := self._parts(code, step, task)):
                    return tail, False
                tail += "/", *filter(None, parts)
            value = user
        return tail, False

    def _parts(
        self, code: CodeType, value: Expression, task: CodeType | None
    ) -> list[TailPiece | None]:
        """Return the pieces of a text, with None for one that is not known."""
        form, inner = value.form, value.parts
        if form is Form.CONSTANT and isinstance(value.word, str):
            return [value.word]
        if form is Form.TEXT:
            return [part for each in inner for part in self._parts(code, each, task)]
        if form is Form.CALL and len(inner) == 2 and inner[0].word == "str":
            return self._parts(code, inner[1], task)
        if form is Form.SHOWN:
            parts = self._parts(code, inner[0], task)
            if not inner[1:]:
                return parts
            if len(parts) == 1 and isinstance(parts[0], Field) and inner[1].form is Form.CONSTANT:
                return [parts[0]._replace(spec=inner[1].word)]
        if form is Form.LOCAL:
            values = self._values.get((code, value.word), [])
            is_given = value.word in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
            if is_given and not values and code is task:
                return [Field(value.word, "")]
            if not is_given and len(values) == 1:
                return self._parts(code, values[0], task)
        return [None]

    def _take_in(self, code: CodeType) -> None:
        variables: dict[str, list[Expression]] = defaultdict(list)
        for each in expressions_of(code):
            names: list[str] = []
            if each.form in _NAMED:
                names.append(each.word)
            elif each.form is Form.SET_LOCAL:
                self._values[code, each.word].append(each.parts[0])
            elif not (each.user and each.user.form is Form.TEXT):
                self.texts.update(names := list(texts_in([_spelling(each)])))
            if names:
                self._uses[each] = self._follow(code, each)
            for name in names:
                self._mentions[name].append((code, each))
                if each.form is Form.LOCAL:
                    variables[name].append(each)
                else:
                    self._uses[name] |= Use.NONE
                    self._flows.append((name, each, Use.NONE))
        for name, mentions in variables.items():
            # Whatever else is done with a file that the task writes, it is an output.
            kinds = (self._uses[each] & (Use.FILLED | Use.JOINED | Use.BESIDE) for each in mentions)
            is_parameter = name in code.co_varnames[: code.co_argcount]
            given = len(self._values.get((code, name), ())) + is_parameter
            if Use.FILLED in list(kinds) and given == 1:
                mentions = [e for e in mentions if self._uses[e] & (Use.WRITE | Use.OPENED)]
            self._uses[code, name] |= Use.NONE
            self._flows += (((code, name), each, Use.NONE) for each in mentions)

    def _spread(self) -> None:
        mentioned, before = set(self._uses), None
        for source, target, otherwise in self._flows:
            if target not in mentioned:
                self._uses[source] |= otherwise
        while before != self._uses:
            before = dict(self._uses)
            for source, target, _ in reversed(self._flows):
                self._uses[source] |= self._uses.get(target, Use.NONE)

    def _follow(self, code: CodeType, value: Expression) -> Use:
        """Return what is done with a value in its own statement, and note where else it goes."""
        holder, use, is_same = value, Use.NONE, value.form is Form.LOCAL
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
            elif user.form not in (Form.OPERATION, Form.SHOWN) and word not in _DERIVES:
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
        is_writing = any(map(_WRITING_MODE.fullmatch, texts))
        return Use.WRITE | Use.FILLED if is_writing else Use.READ | Use.OPENED
    if _OPENS.fullmatch(word):
        return _UNKNOWN | Use.OPENED
    if word in _FILLS:
        return Use.WRITE | Use.FILLED if is_method else Use.NONE
    if word in _WRITES or (word in _COPIES and at and _place(user, at) in (1, "dst", "filename")):
        return Use.WRITE if word in _MAKE_FOLDERS else Use.WRITE | Use.FILLED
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
    return "*" if is_shown or value.form is Form.SHOWN else None
