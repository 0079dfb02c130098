"""This module follows bash's quoting far enough to say in what kind of text a position stands.

Values never enter a command's text: they are in variables, and only the way to write the variable
depends on this. Arithmetic is the exception, since bash evaluates a variable's content there.
"""

import re
from enum import Enum, auto

_HEREDOC = re.compile(r"""<<(-?)[ \t]*((?:'[^']*'|"[^"]*"|\\.|[^\s;&|<>()])+)""")

# Up to a closing bracket, or to a command of its own.
_INSIDE = r"(?>(?:\$\{[^{}]*\}|\[[^][]*\]|(?!\$\()[^]}`])*)"
_OPERAND = r"[^\s()`]+"


class Quoting(Enum):
    """These are the kinds of text in a command, which differ in how bash reads a variable there."""

    BARE = auto()
    SINGLE = auto()
    DOUBLE = auto()  # also a here-document that expands
    ANSI = auto()  # $'...'
    ARITHMETIC = auto()  # bash evaluates even a variable's content here
    VERBATIM = auto()  # a here-document that expands nothing
    COMMENT = auto()


# Besides $(( )), where bash takes text for a sum, or wants digits before it expands variables.
_EXPANDING = (Quoting.BARE, Quoting.DOUBLE)
_SUMS = (
    (re.compile(rf"\$\{{[#!]?\w+\[{_INSIDE}"), _EXPANDING),  # ${list[N]}
    (re.compile(rf"\$\{{[\w@*]+(\[[^]]*\])?:(?![-=?+]){_INSIDE}"), _EXPANDING),  # ${text:N:N}
    (re.compile(rf"(?<![^\s;&|(])\w*\[{_INSIDE}\]\+?="), (Quoting.BARE,)),  # list[N]=
    (re.compile(r"(?<!\$)\{-?\d+(\.\.-?\d+){1,2}\}"), (Quoting.BARE,)),  # {N..N}
)
_TEST = re.compile(r"\[\[\s.*?\s\]\]", re.DOTALL)
_COMPARISON = re.compile(rf"({_OPERAND})?\s+-(eq|ne|lt|le|gt|ge)\s+({_OPERAND})?")

_PLAIN_PIECE = r"""\\.|\$\{[^{}\s]*\}|\$(?![(\[])|[^\s;&|<>()`'"\\$]"""
_BARE_WORD = re.compile(rf"""(?:{_PLAIN_PIECE}|'[^']*'|"(?:\\.|\$(?![(\[])|[^"`\\$])*")+""", re.S)
_QUOTED_WORD = re.compile(rf"(?:{_PLAIN_PIECE})+")


def quoting_by_position(text: str) -> list[Quoting]:
    """Return each character's kind. Placeholders must have been overwritten with digits."""
    kinds = _by_quotes(text)
    sums = [m for pattern, at in _SUMS for m in pattern.finditer(text) if kinds[m.start()] in at]
    for test in _TEST.finditer(text):
        if kinds[test.start()] is Quoting.BARE:
            sums += _COMPARISON.finditer(text, *test.span())
    for match in sums:
        kinds[match.start() : match.end()] = [Quoting.ARITHMETIC] * len(match[0])
    return kinds


def word_around(text: str, kinds: list[Quoting], at: int) -> tuple[int, int] | None:
    """Return the span of the word at a position, if it can be written twice with a space between.

    Within quotes that hold spaces, those spaces end it.
    """
    first = last = at
    while first and kinds[first - 1] is kinds[at]:
        first -= 1
    while last < len(text) and kinds[last] is kinds[at]:
        last += 1
    is_inner = kinds[at] is not Quoting.BARE and bool(re.search(r"\s", text[first:last]))
    pattern, kind = (_QUOTED_WORD, kinds[at]) if is_inner else (_BARE_WORD, Quoting.BARE)
    # A quote ends a word only if the shell's word ends there too.
    before = re.compile(r"""(?s)(.*[\s;&|<>(=])?["']?""" if is_inner else r"(?s)(.*[\s;&|<>(])?")
    after = re.compile(r"""["']?([\s;&|<>)]|\Z)""" if is_inner else r"[\s;&|<>)]|\Z")
    for start in range(at + 1):
        word = kinds[start] is kind and pattern.match(text, start)
        if word and word.end() > at:
            is_whole = before.fullmatch(text, 0, start) and after.match(text, word.end())
            return word.span() if is_whole else None
    return None


def continues(line: str) -> bool:
    """Say whether a line ends in a backslash that joins the next line to it."""
    return ends_in_escape(line) and _by_quotes(line)[-1] is not Quoting.COMMENT


def ends_in_escape(text: str) -> bool:
    return (len(text) - len(text.rstrip("\\"))) % 2 == 1


def _by_quotes(text: str) -> list[Quoting]:
    kinds: list[Quoting] = []
    stack = [(Quoting.BARE, "")]  # each with the text that closes it
    heredocs: list[re.Match[str]] = []
    while (at := len(kinds)) < len(text):
        kind, closer = stack[-1]
        width = 1
        if closer and text.startswith(closer, at):
            stack.pop()
            width = 0 if kind is Quoting.COMMENT else len(closer)
        elif text[at] == "\\" and kind not in (Quoting.SINGLE, Quoting.COMMENT):
            width = 2
        elif kind is Quoting.BARE and text.startswith("<<<", at):
            width = 3
        elif kind is Quoting.BARE and (heredoc := _HEREDOC.match(text, at)):
            heredocs.append(heredoc)
            width = len(heredoc[0])
        elif kind is Quoting.BARE and text[at] == "\n" and heredocs:
            kinds.append(kind)
            while heredocs:
                kinds += _heredoc_body(text, len(kinds), heredocs.pop(0))
            continue
        elif opened := _opening(text, at, kind):
            width = opened[0]
            stack.append(opened[1:])
        kinds += [kind] * width
    return kinds


def _opening(text: str, at: int, kind: Quoting) -> tuple[int, Quoting, str] | None:
    """Return the width of what opens at this position, the kind of text inside, and its closer."""
    if kind not in (Quoting.BARE, Quoting.DOUBLE, Quoting.ARITHMETIC):
        return None
    openers = [
        ("$((", Quoting.ARITHMETIC, "))"),
        ("$[", Quoting.ARITHMETIC, "]"),
        ("$(", Quoting.BARE, ")"),
        ("`", Quoting.BARE, "`"),
    ]
    if kind is Quoting.ARITHMETIC:
        openers.append(("(", kind, ")"))
    if kind is Quoting.BARE:
        openers += [
            ("((", Quoting.ARITHMETIC, "))"),
            ("(", kind, ")"),
            ("$'", Quoting.ANSI, "'"),
            ("'", Quoting.SINGLE, "'"),
            ('"', Quoting.DOUBLE, '"'),
        ]
        if at == 0 or text[at - 1] in " \t\n;&|(":
            openers.append(("#", Quoting.COMMENT, "\n"))
    for opener, inside, closer in openers:
        if text.startswith(opener, at):
            return len(opener), inside, closer
    return None


def _heredoc_body(text: str, start: int, opening: re.Match[str]) -> list[Quoting]:
    word = re.sub(r"""['"\\]""", "", opening[2])
    tabs = r"\t*" if opening[1] else ""
    end = re.compile(rf"^{tabs}{re.escape(word)}$\n?", re.MULTILINE).search(text, start)
    kind = Quoting.DOUBLE if word == opening[2] else Quoting.VERBATIM
    return [kind] * ((end.end() if end else len(text)) - start)
