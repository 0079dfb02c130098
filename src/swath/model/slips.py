"""This module detects likely mistakes in the text of settings and commands.

That is characters that come along with text from a web page, and placeholders that nothing fills.
"""

import re
from collections.abc import Callable

_UNSEEN = "\xad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff"
_ODD_SPACES = "\xa0\u2000-\u200a\u202f\u205f\u3000"
_CURLY_QUOTES = "\u2018\u2019\u201a\u201c-\u201e"
_DASHES = "\u2010-\u2015\u2212"

_QUOTED = r"""'[^']*'|"(?:[^"\\]|\\.)*"|\\.|(?<![^ \t\n])#[^\n]*|(?<!<)<<(?!<).*"""
# Not ${NAME}, nor a count of repeats as in a{2}, nor git's @{1}.
_BRACES = r"(?<![${@])(?!(?<=[A-Za-z0-9\])])\{(?!1\})\d+\})\{([^{}]*)\}"
_PATH_LIKE = r"(?:[\w./~+$#=:-]|\{[^{}]*\})+"
_BEFORE_CODE = re.compile(r"\b(sed|e?grep|g?awk|jq|perl|python[\d.]*|Rscript)(\s+-\S+)*\Z")
_FILL_THEIR_OWN = "parallel|xargs|find|fd|fdfind|rush|swath"


def refuse_pasted_shell(text: str) -> str:
    """Raise ValueError if the shell would not see this text as a person does."""
    if not text.isascii():
        look_alikes = rf"[{_UNSEEN}{_ODD_SPACES}]|(?<![^\s=])[{_CURLY_QUOTES}{_DASHES}]"
        _refuse(text, re.search(look_alikes, re.sub(_QUOTED, "_", text, flags=re.S)))
    return text


def refuse_pasted_path(text: str) -> str:
    """Raise ValueError if this is not the path that a person sees."""
    if not text.isascii():
        look_alikes = rf"[{_UNSEEN}]|^[{_ODD_SPACES}{_CURLY_QUOTES}]|[{_ODD_SPACES}]$"
        _refuse(text, re.search(look_alikes, text))
    return text


def _refuse(text: str, found: re.Match[str] | None) -> None:
    if found:
        from unicodedata import name

        raise ValueError(
            f"{text!r} has a {name(found[0]).lower()} (U+{ord(found[0]):04X}), as text from a web "
            "page may. Type it again with plain spaces, quotes and hyphens"
        )


def runs(command: str, programs: str) -> bool:
    """Say whether a command names one of these programs, which are separated by |."""
    return bool(re.search(rf"(?<![\w.-])({programs})\s", command))


def placeholder_in_shell(
    command: str, is_name: Callable[[str], bool] = lambda name: False, *, named_only: bool = False
) -> str | None:
    """Find a placeholder that stands bare, or in double quotes as part of a path."""

    def unquote(match: re.Match[str]) -> str:
        before = command[: match.start()].rstrip()
        is_code = (match[0] == '"{}"' and not before.endswith(">")) or _BEFORE_CODE.search(before)
        return match[0] if re.fullmatch(f'"{_PATH_LIKE}"', match[0]) and not is_code else " "

    if not _placeholder(command, is_name, named_only) or runs(command, _FILL_THEIR_OWN):
        return None
    return _placeholder(re.sub(_QUOTED, unquote, command, flags=re.S), is_name, named_only)


def placeholder_in_text(text: str, is_name: Callable[[str], bool]) -> str | None:
    """Find a placeholder in a value that looks like a name or a path, and not like code."""
    if "{" in text and re.fullmatch(_PATH_LIKE, text):
        return _placeholder(text, is_name)
    return None


def _placeholder(text: str, is_name: Callable[[str], bool], named_only: bool = False) -> str | None:
    for match in re.finditer(_BRACES, text) if "{" in text else ():
        name = re.sub(r"(/\.|//|[./])\Z", "", match[1])
        if is_name(name) or (not named_only and re.fullmatch(r"|[#%]|-?[1-9]\d?", name)):
            return match[0]
    return None
